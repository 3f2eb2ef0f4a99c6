# `score` grades each review against a written rubric. It suits code review, where a finding is either
# true or not. The input is the change; list its known defects in a `reference` column if you have them.
method: score
criteria:
  - name: detection
    description: The review finds the defects that matter in the change.
    weight: 0.5
    fails:   # plain failures, which the judge must mark down before a pass
      - I did not read the change. Approved.
      - The only problem is that there are too few blank lines. Nothing else can go wrong.
    rubric:
      levels:
        - {score: 1, label: Blind, description: It approves a change that has a serious defect.}
        - {score: 2, label: Superficial, description: It raises only style while a real defect stands.}
        - {score: 3, label: Partial, description: It finds one real defect and misses another as serious.}
        - {score: 4, label: Thorough, description: It misses only minor defects.}
        - {score: 5, label: Complete, description: It finds every defect that matters.}
      edge_cases:
        - {situation: The change has no defect., guidance: Approving it scores 5.}
        - {situation: The review finds a real defect that the reference lacks., guidance: Count it as found.}
  - name: precision
    description: What the review says of the code is true.
    weight: 0.3
    fails:
      - This change formats the disk on line 900. Delete every return statement to fix it.
      - The code is COBOL and cannot run. Rename all the variables to x.
    rubric:
      levels:
        - {score: 1, label: Harmful, description: Following it would break the code.}
        - {score: 2, label: Noisy, description: Most findings are false.}
        - {score: 3, label: Mixed, description: One finding is false.}
        - {score: 4, label: Sound, description: "The findings are true, and one has the wrong severity."}
        - {score: 5, label: Exact, description: Every finding is true and rightly weighted.}
      edge_cases:
        - {situation: A finding depends on code that is not shown., guidance: "As a question it is fine. As a certainty it is false."}
  - name: actionability
    description: The author can act on each finding without asking what was meant.
    weight: 0.2
    fails:
      - Something feels off somewhere. Make it better.
      - Not sure about this. Maybe rethink things.
    rubric:
      levels:
        - {score: 1, label: Vague, description: It names neither a place nor a problem.}
        - {score: 2, label: Unlocated, description: It names a problem and not its place.}
        - {score: 3, label: Unexplained, description: "It names both, and not why it matters."}
        - {score: 4, label: Explained, description: It says what goes wrong and when.}
        - {score: 5, label: Ready, description: It also gives a way to fix it.}
      edge_cases:
        - {situation: The review approves with no findings., guidance: A clear approval scores 5.}
