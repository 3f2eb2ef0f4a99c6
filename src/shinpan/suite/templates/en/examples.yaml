# Model-written rows that show each template's columns.
general:
  - {input: Name the largest planet in one word., old: Jupiter, new: The largest planet is Saturn., reference: Jupiter}
  - {input: What is 15% of 80?, old: "12", new: It is 12., reference: "12"}
call-summary:
  - input: "Customer: My kettle arrived cracked.\nAgent: I am sorry. We will send a new one on 3 May, free of charge."
    old: The kettle arrived cracked. A free replacement ships on 3 May.
    new: The kettle arrived cracked. A refund will be paid on 5 May.
  - input: "Customer: Can I move my delivery to Friday? No, Saturday.\nAgent: Saturday is booked."
    old: Delivery moved to Saturday.
    new: The customer asked to move the delivery. It is now on Saturday.
summary:
  - input: The library will close for repairs in June. If the work ends early, it may reopen on the 20th.
    old: The library closes for repairs in June and may reopen on the 20th.
    new: The library closes in June and reopens on the 20th.
  - input: Sales rose 8% this year, led by online orders. Shop sales were flat.
    old: Online orders lifted sales by 8%.
    new: Sales rose 8%, thanks to online orders.
rag-answer:
  - {input: How long do I have to return an item?, context: Unused items can be returned within 30 days., old: "30 days, if it is unused.", new: You have 60 days.}
  - {input: Do you ship abroad?, context: We ship within the country only., old: "No, only within the country.", new: We do not ship abroad.}
translation:
  - {input: この薬は1日2回までです。, old: Take this medicine no more than twice a day., new: Take this medicine at least twice a day.}
  - {input: 会議は延期になりました。, old: The meeting has been postponed., new: The meeting was put off.}
customer-reply:
  - {input: I was charged twice for one order., old: I am sorry about that. Send me the order number and I will check both charges today., new: Please read our billing FAQ.}
  - {input: How do I change my address?, old: You can do that in your account., new: "Open Account, then Addresses, and choose Edit."}
code-review:
  - input: "+ def mean(values):\n+     return sum(values) / len(values)"
    old: "`mean` divides by zero on an empty list. Raise a ValueError first."
    new: Looks good.
  - input: "+ db.execute(f\"SELECT * FROM users WHERE id = {user_id}\")"
    old: This query could be safer.
    new: "`user_id` goes straight into the SQL, which allows injection. Pass it as a parameter."
agent:
  - input: Please cancel order A1.
    policy: Act only through the tools.
    expected_tools: [{name: cancel_order, arguments: {order: A1}}]
    old: [{role: assistant, tool_calls: [{name: cancel_order, arguments: {order: A1}}]}, {role: tool, content: cancelled}, {role: assistant, content: "Order A1 is cancelled."}]
    new: [{role: assistant, content: "Order A1 is cancelled."}]
  - input: Where is order B2?
    policy: Act only through the tools.
    expected_tools: [{name: get_order, arguments: {order: B2}}]
    old: [{role: assistant, tool_calls: [{name: get_order, arguments: {order: B2}}]}, {role: tool, content: shipped}, {role: assistant, content: "It has shipped."}]
    new: [{role: assistant, tool_calls: [{name: get_order, arguments: {order: B2}}]}, {role: tool, content: shipped}, {role: assistant, content: "B2 is on its way."}]
