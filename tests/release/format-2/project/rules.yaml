data: rules.jsonl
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
  margin: 0.15
- name: no_fee
  check:
    forbidden:
    - fee is due
  max_failures: 1
- name: sentence
  check:
    pattern: \.$
- name: brief
  check:
    max_words: 11
  gated: false
measures:
  steps:
    margin: 0.2
    max: 6
gate:
  min:
    accuracy: 3.5
  each_task: true
