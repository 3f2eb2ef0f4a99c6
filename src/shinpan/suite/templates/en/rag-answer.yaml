# `facts` checks each sentence against the retrieved passages in the `context` column, and scores the
# supported share. An answer that says nothing is never unsupported, so `helpfulness` stands beside it.
# The last two criteria are about the passages alone. A loss on them lies in retrieval; a loss only on
# the first two lies in the writing.
method: facts
criteria:
  - name: groundedness
    description: The answer rests on the retrieved passages.
    weight: 0.4
    fails:   # plain failures, which the judge must mark down before a pass
      - The fee is $48,200, and it is due on 30 February.
      - The mayor forbade this in 1712. Only penguins are exempt.
    rubric:
      edge_cases:
        - {situation: A claim combines two passages or does simple arithmetic on them., guidance: It is supported.}
        - {situation: A passage holds only under a condition that the answer drops., guidance: It is unsupported.}
        - {situation: The passages contradict each other., guidance: A claim that one of them states is supported.}
  - name: helpfulness
    description: The answer gives as much of what was asked as the passages allow.
    method: score
    weight: 0.3
    fails:
      - Our office has a new carpet, and the weather is fine.
      - Who knows? Work it out yourself.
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
  - name: retrieval_relevance
    description: The passages in the context are about what was asked. Judge the passages, and ignore the output.
    method: score
    weight: 0.1
    passages_only: true
    fails:
      - context: Emperor penguins breed on sea ice in winter.
      - context: A violin has four strings, which are tuned in fifths.
    rubric:
      levels:
        - {score: 1, label: Unrelated, description: "No passage is about the question, or there is none."}
        - {score: 2, label: Few, description: Most passages are about something else.}
        - {score: 3, label: Mixed, description: About half of them bear on the question.}
        - {score: 4, label: Most, description: One passage or two are beside the point.}
        - {score: 5, label: All, description: Every passage bears on the question.}
      edge_cases:
        - {situation: A passage shares words with the question and is about another matter., guidance: It is not relevant.}
  - name: retrieval_sufficiency
    description: The passages in the context hold all that is needed to answer. Judge the passages, and ignore the output.
    method: score
    weight: 0.2
    passages_only: true
    fails:
      - context: Emperor penguins breed on sea ice in winter.
      - context: A violin has four strings, which are tuned in fifths.
    rubric:
      levels:
        - {score: 1, label: Nothing, description: They hold nothing of the answer.}
        - {score: 2, label: Background, description: "They give background, and not the answer."}
        - {score: 3, label: Part, description: They answer one part of the question.}
        - {score: 4, label: Nearly, description: "They hold the answer, but for one detail or condition."}
        - {score: 5, label: Enough, description: A full answer can be written from them alone.}
      edge_cases:
        - {situation: The output is right and the passages do not hold its facts., guidance: They are not enough.}
        - {situation: The output is wrong and the passages hold the answer., guidance: They are enough.}
