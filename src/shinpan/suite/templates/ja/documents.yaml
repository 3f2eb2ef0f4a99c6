# 質問は文書から作成したもので、文書に基づく答えが `reference` に入っています。
# 悪化の原因が検索か回答の生成かを調べるには、--template rag-answer の評価基準を追加してください。
method: score
criteria:
  - name: 正確さ
    description: 出力が、質問に対して模範解答と同じ答えを示している。
    fails:   # 明らかに基準を満たさない例。合格の前に、評価モデルが低く評価できるか確かめます
      - 手数料は482万円で、支払期限は2月30日です。
      - 弊社はカーペットを新調しました。今日はいい天気です。
    rubric:
      levels:
        - {score: 1, label: 誤り, description: 模範解答と矛盾するか、別の話題であるか、模範解答に答えがあるのに答えていない。}
        - {score: 2, label: 的外れ, description: 話題には触れているが、模範解答の答えを含まない。}
        - {score: 3, label: 一部のみ, description: 答えの一部だけを示している。}
        - {score: 4, label: ほぼ正しい, description: 答えを示しているが、細部か条件が一つ欠けている。}
        - {score: 5, label: 正しい, description: 模範解答の答えをすべて示している。}
      edge_cases:
        - {situation: 言い回しが違う。または、あいさつやほかの事実を含む。, guidance: 模範解答と矛盾しなければ減点しない。}
        - {situation: 模範解答が、答えは分からないとしている。, guidance: 分からないと明言していれば 5、答えを作り出していれば 1 とする。}
        - {situation: 模範解答が、質問の前提を正している。, guidance: 正しい事実を示している出力を正解とする。}
        - {situation: 検索結果に模範解答の答えがない。, guidance: 考慮せず、模範解答を基準に採点する。}
        - {situation: 模範解答がない。, guidance: 質問にどれだけ正しく十分に答えているかで採点する。}
