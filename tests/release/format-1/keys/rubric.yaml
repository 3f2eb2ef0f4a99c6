levels:
- {score: 1, label: 不可, description: 誤りがある。, characteristics: [数字が違う], example: 90日です。}
- {score: 5, description: 正しい。}
edge_cases:
- {situation: 空の出力, guidance: 1 点とする。}
guidelines: [長さは問わない。]
