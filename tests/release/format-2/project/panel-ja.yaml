data: cases-ja.jsonl
systems:
- old
- new
baseline: old
language: ja
judges:
- model: openai:scripted
  base_url: http://127.0.0.1:9/v1
  price:
    input: 0.5
    output: 2.0
- model: openai:scripted-small
  base_url: http://127.0.0.1:9/v1
  name: small
  reasons: false
budget:
  calls: 0
criteria:
- name: 正確さ
  description: 資料にある内容だけを述べている。
