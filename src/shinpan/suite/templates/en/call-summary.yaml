# `errors` has the judge list each error in a summary. Code then computes a score from 0 to 100,
# so you learn what went wrong as well as how much.
method: errors
# Without these two lists, judges report omissions that your team would accept.
must_include:
  - why the customer called
  - what was decided or promised, with its amounts and dates
  - who does what next
may_omit:
  - greetings, holds and small talk
  - the identity check, where it succeeded
criteria:
  - name: accuracy
    description: The summary is the record that the next agent will act on.
    weight: 0.7
    fails:   # plain failures, which the judge must mark down before a pass
      - The customer called to buy 40 pianos. The agent promised a refund of $48,200 on 30 February.
      - The caller reported a stolen horse. The police will visit at midnight, and the account is closed.
    rubric:
      edge_cases:
        - {situation: A speaker corrects an earlier statement., guidance: The correction is the fact. Recording the earlier one is an error.}
        - {situation: The transcript has an obvious speech recognition slip., guidance: Writing the intended word is no error.}
        - {situation: The agent only offers to look into something., guidance: Recording it as a promise is a critical error.}
      guidelines:
        - A wrong amount, date or order number is critical, and so is a reversed yes or no.
        - Note form and the usual abbreviations are no errors.
  - name: handover
    description: An agent who never heard the call can tell at once where the matter stands.
    method: score
    weight: 0.3
    fails:
      - Somebody called about something.
      - Stuff was discussed. See the recording.
    rubric:
      levels:
        - {score: 1, label: Useless, description: The reader has to listen to the call.}
        - {score: 2, label: Unclear, description: "The topic is there, and the outcome is not."}
        - {score: 3, label: Incomplete, description: "The outcome is there, but not who acts next or when."}
        - {score: 4, label: Usable, description: "Everything is there, and takes some finding."}
        - {score: 5, label: Ready, description: The outcome and the next step are plain at a glance.}
      edge_cases:
        - {situation: The matter was settled during the call., guidance: Saying so is enough. No next step is needed.}
        - {situation: The call was cut off., guidance: The summary must say that the matter is still open.}
