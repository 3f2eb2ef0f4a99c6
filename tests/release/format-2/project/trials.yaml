data: questions.jsonl
systems:
  old:
    model: openai:writer
    base_url: http://127.0.0.1:9/v1
    system_prompt: v1.txt
    price:
      input: 0.5
      output: 2.0
  new:
    model: openai:writer
    base_url: http://127.0.0.1:9/v1
    system_prompt: v2.txt
    price:
      input: 0.5
      output: 2.0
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
- name: days
  check:
    pattern: \d days
trials: 2
measures:
  output_tokens:
    margin: 0.2
