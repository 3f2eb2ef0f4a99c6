# `facts` は回答の各文を `context` 列の検索結果と照合し、裏付けのある割合を点数にします。
# 何も答えない回答は減点されないため、「有用性」も併せて採点します。
# 後ろの 2 つは検索結果だけを見る評価基準です。これらが悪化していれば検索に、
# 最初の 2 つだけが悪化していれば回答の生成に原因があります。
method: facts
criteria:
  - name: 根拠の確かさ
    description: 回答が検索結果に基づいている。
    weight: 0.4
    fails:   # 明らかに基準を満たさない例。合格の前に、評価モデルが低く評価できるか確かめます
      - 手数料は482万円で、支払期限は2月30日です。
      - 1712年に市長が禁止しました。例外はペンギンだけです。
    rubric:
      edge_cases:
        - {situation: 複数の検索結果を組み合わせたり、簡単な計算をしたりしている。, guidance: 裏付けありとする。}
        - {situation: 検索結果にある条件を省いて断定している。, guidance: 裏付けなしとする。}
        - {situation: 検索結果どうしが食い違っている。, guidance: いずれかに書かれていれば裏付けありとする。}
  - name: 有用性
    description: 検索結果から答えられる範囲で、質問に十分に答えている。
    method: score
    weight: 0.3
    fails:
      - 弊社はカーペットを新調しました。今日はいい天気です。
      - さあ、どうでしょう。自分で考えてください。
    rubric:
      levels:
        - {score: 1, label: 回答なし, description: 質問と無関係か、検索結果に答えがあるのに答えていない。}
        - {score: 2, label: 的外れ, description: 話題には触れているが、質問の答えになっていない。}
        - {score: 3, label: 一部のみ, description: 質問の一部にだけ答えている。}
        - {score: 4, label: おおむね十分, description: 答えているが、結論が見つけにくいか、役立つ情報が一つ欠けている。}
        - {score: 5, label: 十分, description: すべての点に端的に答えている。}
      edge_cases:
        - {situation: 検索結果に答えがない。, guidance: 分からないと明言していれば 5、推測で答えていれば 1 とする。}
        - {situation: 質問の前提が誤っている。, guidance: 前提を正している回答を十分とする。}
  - name: 検索の関連性
    description: context の検索結果が質問に関係している。出力は見ず、検索結果だけを評価する。
    method: score
    weight: 0.1
    passages_only: true
    fails:
      - context: コウテイペンギンは冬に海氷の上で繁殖する。
      - context: バイオリンの弦は4本で、5度ずつ離して調弦する。
    rubric:
      levels:
        - {score: 1, label: 無関係, description: 質問に関係する検索結果がない。}
        - {score: 2, label: わずか, description: 大半が別の話題である。}
        - {score: 3, label: 半々, description: 半分ほどが質問に関係している。}
        - {score: 4, label: 大半, description: 一つか二つだけ的外れなものがある。}
        - {score: 5, label: すべて, description: どの検索結果も質問に関係している。}
      edge_cases:
        - {situation: 質問と同じ語を含むが、別の事柄について書かれている。, guidance: 関係なしとする。}
  - name: 検索の十分さ
    description: 回答に必要な情報が context の検索結果にそろっている。出力は見ず、検索結果だけを評価する。
    method: score
    weight: 0.2
    passages_only: true
    fails:
      - context: コウテイペンギンは冬に海氷の上で繁殖する。
      - context: バイオリンの弦は4本で、5度ずつ離して調弦する。
    rubric:
      levels:
        - {score: 1, label: なし, description: 答えにつながる情報がない。}
        - {score: 2, label: 背景のみ, description: 背景の説明はあるが、答えはない。}
        - {score: 3, label: 一部, description: 質問の一部にだけ答えられる。}
        - {score: 4, label: ほぼ十分, description: 答えはあるが、細部か条件が一つ欠けている。}
        - {score: 5, label: 十分, description: 検索結果だけで完全な回答が書ける。}
      edge_cases:
        - {situation: 出力は正しいが、その内容が検索結果にない。, guidance: 不十分とする。}
        - {situation: 出力は誤っているが、検索結果に答えがある。, guidance: 十分とする。}
