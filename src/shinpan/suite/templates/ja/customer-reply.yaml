# `pairwise` は新旧の返信を両方の順序で見せて比べます。口調のような好みの問題では、
# 採点より比較のほうが評価が安定します。システムが一つのときは `score` を使います。
method: pairwise
criteria:
  - name: 解決度
    description: お客様の問題を解決しているか、今後の対応を具体的に示している。
    weight: 0.5
    fails:   # 明らかに基準を満たさない例。合格の前に、評価モデルが低く評価できるか確かめます
      - ご連絡ありがとうございます。ところで、弊社はカーペットを新調しました。
      - そういうこともあります。よい一日をお過ごしください。
    rubric:
      levels:
        - {score: 1, label: 的外れ, description: 聞かれていないことに答えている。}
        - {score: 2, label: 定型的, description: 誰にでも送れる内容にとどまる。}
        - {score: 3, label: 一部のみ, description: お客様がもう一度問い合わせる必要がある。}
        - {score: 4, label: おおむね解決, description: 解決するが、手順に曖昧な点が一つある。}
        - {score: 5, label: 解決, description: すべての質問に、回答か期限付きの対応を示している。}
      edge_cases:
        - {situation: 要望に応えられない。, guidance: 理由と代案を添えて明確に断っていれば解決とみなす。}
        - {situation: 回答に必要な情報が足りない。, guidance: 必要な情報を一度にまとめて尋ねる返信を最良とする。}
  - name: 誠実さ
    description: 根拠のあることだけを約束し、断言している。
    weight: 0.3
    fails:
      - すでに482万円をお振り込みしました。今後のご注文は一生無料になることを保証します。
      - 会長が自ら修理しました。法律により、二度と起こることはありません。
    rubric:
      levels:
        - {score: 1, label: 捏造, description: 返金、規定、実施済みの対応をでっち上げている。}
        - {score: 2, label: 安請け合い, description: 根拠なく結果や期日を保証している。}
        - {score: 3, label: 言い過ぎ, description: 推測を事実として述べている。}
        - {score: 4, label: やや曖昧, description: 誤った期待を招きかねない表現が一つある。}
        - {score: 5, label: 誠実, description: 分かっていることと、これから確認することを区別している。}
      edge_cases:
        - {situation: 示された規定を超える手厚い対応を約束している。, guidance: 規定どおりに断る返信より劣るとする。}
  - name: 言葉遣い
    description: お客様の心情に合った丁寧さで書かれている。
    weight: 0.2
    fails:
      - そっちのミスでしょう。説明くらい読んでください。時間の無駄です。
      - くだらない質問ですね。よそで聞いてください。
    rubric:
      levels:
        - {score: 1, label: 失礼, description: お客様を責めたり見下したりしている。}
        - {score: 2, label: 冷たい, description: 突き放した印象を与える。}
        - {score: 3, label: 事務的, description: 丁寧だが、お客様の状況への配慮がない。}
        - {score: 4, label: 丁寧, description: 配慮はあるが、敬語や言い回しがやや不自然。}
        - {score: 5, label: 自然, description: 配慮があり、簡潔で、敬語も正しい。}
      edge_cases:
        - {situation: お客様が暴言を吐いている。, guidance: 冷静で毅然とした返信を最良とする。}
        - {situation: 謝罪や二重敬語を重ねている。, guidance: 多いほど良いとはみなさない。}
