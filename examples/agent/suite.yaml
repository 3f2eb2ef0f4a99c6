# Does the new support agent still do the right things? Every criterion is a check, so no judge is needed.
data: requests.jsonl
systems:
  old: {python: agent.py:old}
  new: {python: agent.py:new}
baseline: old
criteria:
  # A rule: the calls that move money or orders must be exactly the expected ones, in every case.
  - name: actions
    check:
      tool_calls: {expected: expected_tools, only: [refund, cancel_order], extra: false}
    max_failures: 0
  # Another: it looks an order up before it acts on it.
  - name: looks_first
    check:
      tool_calls: {expected: expected_tools, order: in_order, arguments: ignore}
    max_failures: 0
  # Compared with the baseline, within the gate's margin.
  - name: reply
    check: {contains: must_say}
measures:
  tool_calls: {max: 3}
