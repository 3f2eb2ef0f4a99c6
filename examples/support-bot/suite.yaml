# Does the bot still get a return done, now that it keeps less of each conversation?
data: conversations.jsonl
systems:
  old: {python: bot.py:old, concurrency: 2}
  new: {python: bot.py:new, concurrency: 2}
baseline: old
user: {model: "local-int8:", max_turns: 4}
criteria:
  - name: resolved
    check: {tool_calls: expected_tools}
measures:
  turns: {}
