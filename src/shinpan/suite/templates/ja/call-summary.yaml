# `errors` では、評価モデルが要約の誤りを列挙し、プログラムが 0〜100 点を計算します。
# どれだけ悪いかに加えて、何が悪いかが分かります。
method: errors
# この二つの一覧がないと、現場では問題にならない省略まで誤りとされがちです。
must_include:
  - お客様の用件
  - 決定事項や約束した内容（金額と日付を含む）
  - 次に誰が何をするか
may_omit:
  - 挨拶、保留、雑談
  - 問題なく済んだ本人確認
criteria:
  - name: 正確さ
    description: この要約は、次の担当者が対応の根拠にする記録である。
    weight: 0.7
    rubric:
      edge_cases:
        - {situation: 話し手が途中で言い直している。, guidance: 言い直した後の内容を事実とする。前の内容を書いていれば誤り。}
        - {situation: 書き起こしに明らかな音声認識の誤りがある。, guidance: 本来の語に直して書くのは誤りではない。}
        - {situation: オペレーターは「確認します」と述べただけである。, guidance: 確約として記録していれば critical とする。}
      guidelines:
        - 金額、日付、注文番号の誤りと、可否の取り違えは critical とする。
        - 体言止め、敬語の省略、一般的な略語は誤りではない。
  - name: 引き継ぎやすさ
    description: 通話を聞いていない担当者でも、対応の状況がすぐに分かる。
    method: score
    weight: 0.3
    rubric:
      levels:
        - {score: 1, label: 使えない, description: 録音を聞き直す必要がある。}
        - {score: 2, label: 不明瞭, description: 用件は分かるが、結果が分からない。}
        - {score: 3, label: 不十分, description: 結果は分かるが、次に誰がいつ動くかが分からない。}
        - {score: 4, label: 使える, description: 必要な情報はあるが、読み取るのに手間がかかる。}
        - {score: 5, label: すぐ使える, description: 結果と次の対応が一目で分かる。}
      edge_cases:
        - {situation: 通話中に解決している。, guidance: 解決したと分かればよい。次の対応は不要。}
        - {situation: 通話が途中で切れている。, guidance: 未解決であることが書かれていなければならない。}
