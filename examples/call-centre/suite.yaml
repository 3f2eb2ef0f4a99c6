# Which errors does the new summary prompt make? The calls and summaries are model-written.
name: call-centre
data: calls.xlsx
columns: {id: 通話番号, task: 分類, input: 通話内容}
systems: {old: 旧プロンプトの要約, new: 新プロンプトの要約}
baseline: old
method: errors
language: ja
must_include: [顧客の用件, 担当者の回答や約束]
may_omit: [あいさつ, お詫び]
judge:
  model: "local:"
  max_tokens: 200   # a small judge can list errors without end
