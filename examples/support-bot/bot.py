"""A shop's support bot. It follows fixed rules, so that the example needs a model only for the user."""

import re

ASK_DAYS = "I am sorry to hear that. How many days ago did you buy it?"
ASK_WISH = "Thank you. Would you like a refund or a replacement?"
ASK_ORDER = "I cannot find your order in this chat. Please phone our support line."


def reply(messages):
    said = [message["content"] for message in messages if message["role"] == "user"]
    asked = [message["content"] for message in messages if message["role"] == "assistant"]
    if any(message["role"] == "tool" for message in messages):
        return "That is all arranged. Goodbye!"
    if not asked:
        return ASK_DAYS
    wish = re.search("refund|replace", said[-1].lower()) if ASK_WISH in asked else None
    if not wish:
        return ASK_WISH
    if not (order := re.search(r"A\d{4}", " ".join(said))):
        return ASK_ORDER
    call = {"name": wish[0], "arguments": {"order": order[0]}}
    return [
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "name": wish[0], "content": "done"},
        {"role": "assistant", "content": f"I have arranged that for order {order[0]}."},
    ]


def old(case):
    return reply(case["messages"])


def new(case):
    """To save tokens, it keeps only the last three messages."""
    return reply(case["messages"][-3:])
