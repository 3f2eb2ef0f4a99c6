data: orders.jsonl
systems:
  example: {model: "local:HuggingFaceTB/SmolLM2-360M-Instruct", system_prompt: example.txt, temperature: 0, max_tokens: 60}
  short: {model: "local:HuggingFaceTB/SmolLM2-360M-Instruct", system_prompt: short.txt, temperature: 0, max_tokens: 60}
baseline: example
criteria:
  - {name: fields, check: {fields: expected}}
