data: tickets.csv
systems:
  examples: {model: "local:HuggingFaceTB/SmolLM2-360M-Instruct", prompt: examples.txt, temperature: 0, max_tokens: 12}
  short: {model: "local:HuggingFaceTB/SmolLM2-360M-Instruct", prompt: short.txt, temperature: 0, max_tokens: 12}
baseline: examples
criteria:
  - {name: label, check: {label: label}}
