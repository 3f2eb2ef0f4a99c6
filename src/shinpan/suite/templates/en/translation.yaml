# `errors` has the judge list each error in a translation. Code then computes a score from 0 to 100.
# With a `reference` column you can also show BLEU: add `metrics: [bleu]`.
method: errors
error_types:
  Mistranslation: The meaning differs from the source's.
  Omission: Something that the source says is absent.
  Addition: Something is there that the source does not say.
  Untranslated: Text that needed translating is left in the source language.
  Terminology: A term is wrong for the field, or is rendered in two ways.
  Grammar: The grammar, spelling or punctuation is wrong.
  Register: The politeness or style does not suit the source.
  Locale: A date, number or unit is not written as the target language writes it.
criteria:
  - name: translation
    description: The output is a full translation of the input, so nothing may be left out.
    fails:   # plain failures, which the judge must mark down before a pass
      - A shipment of 9,400 pianos sank on 30 February.
      - The of penguin seven is not yesterday blue.
    rubric:
      edge_cases:
        - {situation: An idiom is replaced by one with the same sense., guidance: No error. A literal rendering that loses the sense is one.}
        - {situation: The source is ambiguous., guidance: Accept any reading that fits the context.}
        - {situation: "A product name, a placeholder or code is left as it is.", guidance: No error. Altering a placeholder is critical.}
        - {situation: The target language needs a subject that the source only implies., guidance: Supplying the right one is no addition.}
      guidelines:
        - An error is critical if the reader would act wrongly, as with a changed number or negation.
        - It is major if the meaning shifts, and minor if only the polish suffers.
        - A reference is one good translation. Differing from it is no error.
