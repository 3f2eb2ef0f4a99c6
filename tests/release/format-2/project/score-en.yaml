data: cases-en.jsonl
systems:
- old
- new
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
criteria:
- name: accuracy
  description: States only what the passages support.
  weight: 2
  rubric:
    '1': Gets a key fact wrong.
    '3': Is vague.
    '5': Is wholly right.
- name: clarity
  description: Is easy to follow.
  steps: auto
- name: brief
  check:
    max_words: 11
metrics:
- bleu
- rouge
