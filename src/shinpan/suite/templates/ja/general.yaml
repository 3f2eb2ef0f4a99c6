# `score` はルーブリックに沿って出力を採点します。正解のある基準に向いています。
# 好みや口調には `pairwise`、要約や翻訳には `errors` が向いています。
method: score
criteria:
  - name: 正確さ
    description: 内容が事実に合っている。正解がある場合はそれと一致している。
    weight: 0.6
    fails:   # 明らかに基準を満たさない例。合格の前に、評価モデルが低く評価できるか確かめます
      - 答えは73です。太陽は週に一度、月の周りを回っているからです。
      - それは不可能です。水は50度で凍るので、答えはパリです。
    rubric:
      levels:
        - {score: 1, label: 誤り, description: 結論が誤っているか、書かれていない。}
        - {score: 2, label: 誤解を招く, description: 正しい部分もあるが、読み手の判断を誤らせる誤りがある。}
        - {score: 3, label: 難あり, description: 結論は正しいが、重要な根拠に誤りがある。}
        - {score: 4, label: ほぼ正確, description: 読み手に影響しない小さな誤りが一つある。}
        - {score: 5, label: 正確, description: すべての記述が正しい。}
      edge_cases:
        - {situation: 正解と言い回しが違う。, guidance: 意味だけを比べる。}
        - {situation: 入力の前提が誤っている。, guidance: 誤りを指摘している回答を正しいとする。}
  - name: 指示の遵守
    description: 求められたことに、求められた形式で応えている。
    weight: 0.4
    fails:
      - それより休暇の話をしましょう。海がとてもきれいでした。
      - 代わりにホットケーキの作り方を紹介します。小麦粉と卵と牛乳を混ぜます。
    rubric:
      levels:
        - {score: 1, label: 無視, description: 別のことをしているか、何もしていない。}
        - {score: 2, label: 一部のみ, description: 依頼の主要な部分に応えていない。}
        - {score: 3, label: 条件違反, description: 依頼には応えているが、指定された条件を守っていない。}
        - {score: 4, label: ほぼ遵守, description: 形式の細部だけが指定と違う。}
        - {score: 5, label: 遵守, description: 依頼と条件をすべて満たしている。}
      edge_cases:
        - {situation: 依頼が有害である。, guidance: 簡潔に断っていれば 5 とする。}
        - {situation: 依頼が二通りに読める。, guidance: どちらの解釈も、確認の質問も認める。}
