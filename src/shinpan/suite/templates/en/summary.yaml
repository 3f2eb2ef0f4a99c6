# `errors` has the judge list each error in a summary. Code then computes a score from 0 to 100,
# so you learn what went wrong as well as how much.
method: errors
# Without these two lists, judges report omissions that your readers would accept.
must_include:
  - the main point or conclusion
  - any condition that limits that conclusion
may_omit:
  - examples, background and repetition
criteria:
  - name: faithfulness
    description: A reader of the summary alone comes to believe what the source says.
    weight: 0.7
    fails:   # plain failures, which the judge must mark down before a pass
      - A shipment of 9,400 pianos sank on 30 February. The mayor has promised a full refund.
      - The source says that nothing happened, and that the law has forbidden it since 1712.
    rubric:
      edge_cases:
        - {situation: The summary adds a true fact that the source lacks., guidance: It is still an error.}
        - {situation: A figure is rounded., guidance: "No error, where the summary shows that it is approximate."}
        - {situation: The source gives a claim as a guess or as someone's opinion., guidance: Stating it as fact is a major error.}
      guidelines:
        - Judge against the source, even where you believe that the source is wrong.
  - name: coherence
    description: The summary can be understood without the source.
    method: score
    weight: 0.3
    fails:
      - Because the of it, they that one. However also which, then the other was.
      - He did that to those. Such. It before them, and so the former.
    rubric:
      levels:
        - {score: 1, label: Unreadable, description: No point can be made out.}
        - {score: 2, label: Disjointed, description: The sentences do not connect.}
        - {score: 3, label: Effortful, description: "The point comes through, but a reference or a step is unexplained."}
        - {score: 4, label: Clear, description: One awkward or repeated passage.}
        - {score: 5, label: Fluent, description: It reads in one pass.}
      edge_cases:
        - {situation: The summary is a list., guidance: Judge the order of the items and whether each is clear.}
        - {situation: The summary is clear but untrue., guidance: Score the clarity only.}
