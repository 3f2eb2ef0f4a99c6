data: stopped-at-fail.jsonl
systems:
- old
- new
baseline: old
language: en
judges:
- model: openai:exact
  base_url: http://127.0.0.1:9/v1
  price:
    input: 0.5
    output: 2.0
  reasons: false
  logprobs: false
budget:
  calls: 0
criteria:
- name: accuracy
  description: States only what the passages support.
stop_early: true
