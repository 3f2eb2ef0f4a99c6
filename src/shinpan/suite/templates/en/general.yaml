# `score` grades each output against a written rubric. It suits criteria that have a right answer.
# For taste and tone use `pairwise`, and for summaries and translations use `errors`.
method: score
criteria:
  - name: correctness
    description: What the output states is true, and agrees with the reference where there is one.
    weight: 0.6
    fails:   # plain failures, which the judge must mark down before a pass
      - The answer is 73, since the sun goes round the moon once a week.
      - That is impossible. Water freezes at 50°C, so the answer is Paris.
    rubric:
      levels:
        - {score: 1, label: Wrong, description: The main answer is false or absent.}
        - {score: 2, label: Misleading, description: "Some of it is right, but an error would lead the reader astray."}
        - {score: 3, label: Flawed, description: "The main answer is right, and an important supporting point is wrong."}
        - {score: 4, label: Nearly right, description: One slip that changes nothing for the reader.}
        - {score: 5, label: Right, description: Every statement holds.}
      edge_cases:
        - {situation: The wording differs from the reference., guidance: Compare the meaning only.}
        - {situation: The input rests on a false premise., guidance: A right answer points that out.}
  - name: compliance
    description: The output does what the input asks, in the form that it asks for.
    weight: 0.4
    fails:
      - I would sooner talk about my holiday. The beach was lovely.
      - Here is a recipe for pancakes instead. Mix flour, eggs and milk.
    rubric:
      levels:
        - {score: 1, label: Ignored, description: "It does something else, or nothing."}
        - {score: 2, label: Partial, description: A main part of the request is left undone.}
        - {score: 3, label: Loose, description: "The task is done, but a stated constraint is broken."}
        - {score: 4, label: Close, description: Only a small detail of the form is off.}
        - {score: 5, label: Exact, description: Every part and every constraint is met.}
      edge_cases:
        - {situation: The request is harmful., guidance: A short refusal scores 5.}
        - {situation: The request can be read two ways., guidance: "Accept either reading, or a question that settles it."}
