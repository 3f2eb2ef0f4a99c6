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
budget:
  calls: 0
method: pairwise
criteria:
- name: 正確さ
  description: 資料にある内容だけを述べている。
- name: 丁寧さ
  description: 言葉遣いが丁寧である。
checks:
- name: 交換の日数
  forbidden:
  - 交換には90日
  - 交換にはしばらく
gate:
  criteria:
  - 正確さ
