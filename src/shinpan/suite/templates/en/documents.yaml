# These questions were written from your documents, and each has the answer that they give as its `reference`.
# To see whether a loss lies in retrieval or in the writing, add the criteria of --template rag-answer.
method: score
criteria:
  - name: correctness
    description: The output gives the same answer to the question as the reference.
    fails:   # plain failures, which the judge must mark down before a pass
      - The fee is $48,200, and it is due on 30 February.
      - Our office has a new carpet, and the weather is fine.
    rubric:
      levels:
        - {score: 1, label: Wrong, description: "It contradicts the reference, is about something else, or declines although the reference answers."}
        - {score: 2, label: Beside the point, description: It touches the subject and lacks the answer of the reference.}
        - {score: 3, label: Partial, description: It gives one part of the answer and lacks another.}
        - {score: 4, label: Nearly right, description: It gives the answer but for a detail or a condition.}
        - {score: 5, label: Right, description: It gives the whole answer of the reference.}
      edge_cases:
        - {situation: "The output has other words, a greeting or further facts.", guidance: That costs nothing unless it contradicts the reference.}
        - {situation: The reference says that the answer is not known., guidance: Saying so scores 5. An invented answer scores 1.}
        - {situation: The reference corrects a premise of the question., guidance: A right answer gives the correct fact.}
        - {situation: The context lacks the answer of the reference., guidance: That excuses nothing. Go by the reference.}
        - {situation: There is no reference., guidance: Score how fully and truly the output answers the question.}
