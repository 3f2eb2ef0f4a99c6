# Does the help-centre bot still answer the question? Run it with --against, to compare it with a git ref.
data: questions.csv
systems:
  bot: {python: app.py:answer}
criteria:
  - {name: correct, description: Gives the same answer to the question as the reference., scale: [0, 1]}
judge: "local:"          # in a real gate, a stronger judge, as in openai:MODEL
gate: {margin: 0.1}      # accept a smaller loss, since wording alone moves this small judge a little
stop_early: true         # stop running and judging once the decision is known
budget: {calls: 600}     # with a paid judge, also `cost` in US dollars
