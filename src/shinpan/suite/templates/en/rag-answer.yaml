# `facts` checks each sentence against the retrieved passages in the `context` column, and scores the
# supported share. An answer that says nothing is never unsupported, so `helpfulness` stands beside it.
method: facts
criteria:
  - name: groundedness
    description: The answer rests on the retrieved passages.
    weight: 0.6
    rubric:
      edge_cases:
        - {situation: A claim combines two passages or does simple arithmetic on them., guidance: It is supported.}
        - {situation: A passage holds only under a condition that the answer drops., guidance: It is unsupported.}
        - {situation: The passages contradict each other., guidance: A claim that one of them states is supported.}
  - name: helpfulness
    description: The answer gives as much of what was asked as the passages allow.
    method: score
    weight: 0.4
    rubric:
      levels:
        - {score: 1, label: No answer, description: "It is off the subject, or declines although the passages hold the answer."}
        - {score: 2, label: Tangential, description: It touches the subject and leaves the question open.}
        - {score: 3, label: Partial, description: It answers one part of the question.}
        - {score: 4, label: Adequate, description: "It answers, but buries the answer or lacks a useful detail."}
        - {score: 5, label: Complete, description: It answers every part directly.}
      edge_cases:
        - {situation: The passages do not hold the answer., guidance: Saying so plainly scores 5. A guess scores 1.}
        - {situation: The question rests on a false premise., guidance: A complete answer corrects it.}
