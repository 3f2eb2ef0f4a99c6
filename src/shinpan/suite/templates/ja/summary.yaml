# `errors` では、評価モデルが要約の誤りを列挙し、プログラムが 0〜100 点を計算します。
# どれだけ悪いかに加えて、何が悪いかが分かります。
method: errors
# この二つの一覧がないと、読み手には問題にならない省略まで誤りとされがちです。
must_include:
  - 主旨または結論
  - 結論に付いている条件
may_omit:
  - 例示、背景、繰り返し
criteria:
  - name: 忠実さ
    description: 要約だけを読んだ人が、原文と同じ理解に至る。
    weight: 0.7
    fails:   # 明らかに基準を満たさない例。合格の前に、評価モデルが低く評価できるか確かめます
      - ピアノ9,400台を積んだ船が2月30日に沈没し、市長が全額返金を約束した。
      - 原文によれば何も起きておらず、1712年から法律で禁止されている。
    rubric:
      edge_cases:
        - {situation: 原文にない正しい知識を補っている。, guidance: 正しくても誤りとする。}
        - {situation: 数値を丸めている。, guidance: 「約」などで概数と分かれば誤りではない。}
        - {situation: 原文では推測や伝聞として書かれている。, guidance: 事実として断定していれば major とする。}
      guidelines:
        - 原文が誤っていると思われる場合も、原文を基準にする。
  - name: 読みやすさ
    description: 原文を読まなくても理解できる。
    method: score
    weight: 0.3
    fails:
      - それがのため、あれをしかし。またそのほうで、ところがだった。
      - 彼はそれらにあれをした。そんな。前者はその前で、だから。
    rubric:
      levels:
        - {score: 1, label: 読めない, description: 何を言いたいのか分からない。}
        - {score: 2, label: 断片的, description: 文どうしがつながっていない。}
        - {score: 3, label: 読みにくい, description: 主旨は分かるが、指示語や話の運びに不明な点がある。}
        - {score: 4, label: 明瞭, description: 不自然な箇所や重複が一つある。}
        - {score: 5, label: 自然, description: 一度読めば理解できる。}
      edge_cases:
        - {situation: 箇条書きである。, guidance: 項目の順序と、各項目の分かりやすさを見る。}
        - {situation: 読みやすいが内容が誤っている。, guidance: ここでは読みやすさだけを採点する。}
