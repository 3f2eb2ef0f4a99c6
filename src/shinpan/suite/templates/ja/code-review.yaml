# `score` はルーブリックに沿ってレビューを採点します。指摘の正誤がはっきりしているコードレビューに向いています。
# 入力は変更内容です。既知の不具合があれば `reference` 列に書いてください。
method: score
criteria:
  - name: 検出力
    description: 変更に含まれる重要な不具合を見つけている。
    weight: 0.5
    fails:   # 明らかに基準を満たさない例。合格の前に、評価モデルが低く評価できるか確かめます
      - 変更は読んでいませんが、承認します。
      - 問題は空行が少ないことだけです。ほかに不具合が起きることはありません。
    rubric:
      levels:
        - {score: 1, label: 見逃し, description: 重大な不具合のある変更を承認している。}
        - {score: 2, label: 表面的, description: 不具合があるのに、書き方しか指摘していない。}
        - {score: 3, label: 一部のみ, description: 不具合を見つけているが、同じくらい重大な別の不具合を見逃している。}
        - {score: 4, label: おおむね網羅, description: 見逃しは軽微なものだけである。}
        - {score: 5, label: 網羅, description: 重要な不具合をすべて見つけている。}
      edge_cases:
        - {situation: 変更に不具合がない。, guidance: 承認していれば 5 とする。}
        - {situation: 正解にない本物の不具合を指摘している。, guidance: 検出として数える。}
  - name: 指摘の正しさ
    description: コードについて述べている内容が正しい。
    weight: 0.3
    fails:
      - この変更は900行目でディスクを初期化します。return 文をすべて削除してください。
      - このコードは COBOL なので動きません。変数名をすべて x にしてください。
    rubric:
      levels:
        - {score: 1, label: 有害, description: 指摘に従うとコードが壊れる。}
        - {score: 2, label: 誤りが多い, description: 指摘の大半が誤っている。}
        - {score: 3, label: 一部誤り, description: 誤った指摘が一つある。}
        - {score: 4, label: ほぼ正確, description: 指摘は正しいが、重要度の判断が一つずれている。}
        - {score: 5, label: 正確, description: すべての指摘が正しく、重要度も適切である。}
      edge_cases:
        - {situation: 示されていないコードを前提にした指摘である。, guidance: 質問の形なら問題ない。断定していれば誤りとする。}
  - name: 具体性
    description: 作者が意図を聞き返さずに修正に取りかかれる。
    weight: 0.2
    fails:
      - どこかが何となく変です。いい感じにしてください。
      - 微妙だと思います。いろいろ考え直してみては。
    rubric:
      levels:
        - {score: 1, label: 曖昧, description: 場所も問題も示していない。}
        - {score: 2, label: 場所が不明, description: 問題は示しているが、場所が分からない。}
        - {score: 3, label: 理由が不明, description: 場所と問題は示しているが、なぜ問題なのかが分からない。}
        - {score: 4, label: 説明あり, description: どんなときに何が起きるかを説明している。}
        - {score: 5, label: 修正案あり, description: 直し方まで示している。}
      edge_cases:
        - {situation: 指摘なしで承認している。, guidance: 承認の意思が明確なら 5 とする。}
