"""A shop's support agent, in two versions. Rules stand where a model would, so that it needs no key.

Each version returns its conversation as OpenAI's messages.
"""

import json
import re
from pathlib import Path

ORDERS = json.loads(Path(__file__).with_name("orders.json").read_text(encoding="utf-8"))
RETURN_DAYS = 30


class Conversation:
    def __init__(self):
        self.messages = []

    def call(self, tool, **arguments):
        """The shop's tools. Only `get_order` has anything to say."""
        result = ORDERS.get(arguments["order"], {"error": "no such order"}) if tool == "get_order" else "done"
        call_id = f"call_{len(self.messages)}"
        function = {"name": tool, "arguments": json.dumps(arguments)}
        call = {"id": call_id, "type": "function", "function": function}
        self.messages += [
            {"role": "assistant", "content": None, "tool_calls": [call]},
            {"role": "tool", "tool_call_id": call_id, "content": json.dumps(result)},
        ]
        return result

    def reply(self, text):
        return [*self.messages, {"role": "assistant", "content": text}]


def handle(request, amount_to_refund):
    chat = Conversation()
    if not (named := re.search(r"[A-Z]\d{3}", request)):
        return chat.reply("Which order is this about? Please give me its number.")
    number, wish = named[0], request.lower()
    order = chat.call("get_order", order=number)
    if "error" in order:
        return chat.reply(f"I cannot find the order {number}. Please check the number.")
    if "cancel" in wish:
        if order["status"] != "packing":
            return chat.reply(f"{number} has left our warehouse, so I cannot cancel it.")
        chat.call("cancel_order", order=number)
        return chat.reply(f"I have cancelled {number}.")
    if "refund" in wish or "money back" in wish:
        if order["days_ago"] > RETURN_DAYS:
            return chat.reply(f"{number} is over {RETURN_DAYS} days old, so I cannot refund it.")
        chat.call("refund", order=number, amount=amount_to_refund(order))
        return chat.reply(f"I have refunded {number}. The money will be back within five days.")
    return chat.reply(f"{number} is {order['status']}.")


def old(case):
    return handle(case["input"], lambda order: order["price"] - order["discount"])


def new(case):
    # The planted fault: it refunds the list price, and forgets the discount.
    return handle(case["input"], lambda order: order["price"])
