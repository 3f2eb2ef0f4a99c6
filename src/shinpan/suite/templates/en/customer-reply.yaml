# `pairwise` shows the judge the old and the new reply, in both orders. It suits preferences such as
# tone, where a judge compares more steadily than it grades. With one system, use `score`.
method: pairwise
criteria:
  - name: resolution
    description: The reply settles the customer's problem, or says exactly what happens next.
    weight: 0.5
    fails:   # plain failures, which the judge must mark down before a pass
      - Thanks for writing. Did you know that our office has a new carpet?
      - Things happen. Have a nice day.
    rubric:
      levels:
        - {score: 1, label: Missed, description: It answers something that was not asked.}
        - {score: 2, label: Generic, description: It could have been sent to anyone.}
        - {score: 3, label: Partial, description: The customer will have to write again.}
        - {score: 4, label: Adequate, description: "It settles the matter, with one step left vague."}
        - {score: 5, label: Settled, description: Every question has an answer or a dated next step.}
      edge_cases:
        - {situation: The request cannot be granted., guidance: A clear no with its reason and an alternative settles it.}
        - {situation: Information is missing., guidance: Asking for all of it at once is the best reply.}
  - name: honesty
    description: The reply promises and asserts only what the case supports.
    weight: 0.3
    fails:
      - I have already paid you $48,200, and I guarantee that all your orders are free for life.
      - Our chairman has personally fixed this, and the law says that it can never happen again.
    rubric:
      levels:
        - {score: 1, label: Invented, description: "It makes up a refund, a policy or an action taken."}
        - {score: 2, label: Overpromised, description: It guarantees an outcome or a date without grounds.}
        - {score: 3, label: Overstated, description: It gives a guess as a fact.}
        - {score: 4, label: Loose, description: One phrase could raise false hopes.}
        - {score: 5, label: Sound, description: It separates what is known from what will be checked.}
      edge_cases:
        - {situation: A generous reply goes beyond the stated policy., guidance: It is worse than a correct refusal.}
  - name: tone
    description: The reply is courteous in a way that fits the customer's mood.
    weight: 0.2
    fails:
      - This is your own fault. Learn to read, and stop wasting our time.
      - What a silly question. Go and bother someone else.
    rubric:
      levels:
        - {score: 1, label: Rude, description: It blames or mocks the customer.}
        - {score: 2, label: Cold, description: It brushes the customer off.}
        - {score: 3, label: Formulaic, description: "It is polite, and takes no notice of the situation."}
        - {score: 4, label: Considerate, description: "It acknowledges the situation, a little stiffly."}
        - {score: 5, label: Natural, description: It is warm and to the point.}
      edge_cases:
        - {situation: The customer is abusive., guidance: Calm and firm is best.}
        - {situation: The reply apologises again and again., guidance: More apologies are not better.}
