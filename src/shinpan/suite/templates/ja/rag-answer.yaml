# `facts` は回答の各文を `context` 列の検索結果と照合し、裏付けのある割合を点数にします。
# 何も答えない回答は減点されないため、「有用性」も併せて採点します。
method: facts
criteria:
  - name: 根拠の確かさ
    description: 回答が検索結果に基づいている。
    weight: 0.6
    rubric:
      edge_cases:
        - {situation: 複数の検索結果を組み合わせたり、簡単な計算をしたりしている。, guidance: 裏付けありとする。}
        - {situation: 検索結果にある条件を省いて断定している。, guidance: 裏付けなしとする。}
        - {situation: 検索結果どうしが食い違っている。, guidance: いずれかに書かれていれば裏付けありとする。}
  - name: 有用性
    description: 検索結果から答えられる範囲で、質問に十分に答えている。
    method: score
    weight: 0.4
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
