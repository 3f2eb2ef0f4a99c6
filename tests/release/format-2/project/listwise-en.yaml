data: cases-en.jsonl
systems:
- old
- new
- other
baseline: old
language: en
judges:
- model: openai:scripted
  base_url: http://127.0.0.1:9/v1
  price:
    input: 0.5
    output: 2.0
budget:
  calls: 0
method: listwise
criteria:
- name: accuracy
  description: States only what the passages support.
