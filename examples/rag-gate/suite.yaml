# A help-centre bot's prompt now asks for short answers. Are they still true to the retrieved passage?
data: cases.jsonl
systems: {long: long_prompt, short: short_prompt}
baseline: long
criteria:
  - {name: grounded, method: facts}
judge: "local:"          # in a real gate, a stronger judge, as in openai:MODEL
stop_early: true         # stop paying once the decision is known
budget: {calls: 400}     # with a paid judge, also `cost` in US dollars
gate: {require: no_regression, margin: 0.1}
