# 各テンプレートの列を示す例です。モデルが書いたものです。
general:
  - {input: 太陽系で最も大きい惑星を一語で答えてください。, old: 木星, new: 最も大きい惑星は土星です。, reference: 木星}
  - {input: 80の15%はいくつですか。, old: "12", new: 12です。, reference: "12"}
call-summary:
  - input: "お客様: 届いた電気ケトルが割れていました。\nオペレーター: 申し訳ございません。5月3日に交換品を無償で発送いたします。"
    old: 電気ケトルが破損して到着。5月3日に交換品を無償で発送する。
    new: 電気ケトルが破損して到着。5月5日に返金する。
  - input: "お客様: 配達を金曜、いえ土曜に変更できますか。\nオペレーター: 土曜日で承りました。"
    old: 配達日を土曜に変更した。
    new: 配達日の変更依頼。土曜で受付済み。
summary:
  - input: 図書館は改修のため6月は休館します。工事が早く終われば、20日に再開する可能性があります。
    old: 図書館は6月に改修で休館し、20日に再開する可能性がある。
    new: 図書館は6月に休館し、20日に再開する。
  - input: 今年の売上は通販が伸びて8%増えました。店舗の売上は横ばいでした。
    old: 通販が伸び、売上は8%増えた。
    new: 売上は通販の好調で8%増となった。
rag-answer:
  - {input: 返品はいつまでできますか。, context: 未使用の商品は30日以内であれば返品できます。, old: 未使用であれば30日以内です。, new: 60日以内です。}
  - {input: 海外に発送できますか。, context: 配送は国内に限ります。, old: いいえ、国内のみです。, new: 海外には発送できません。}
translation:
  - {input: Take this medicine no more than twice a day., old: この薬の服用は1日2回までです。, new: この薬は1日2回以上服用してください。}
  - {input: The meeting has been postponed., old: 会議は延期されました。, new: 会議は延期になりました。}
customer-reply:
  - {input: 同じ注文で二重に請求されています。, old: 申し訳ございません。注文番号をお知らせいただければ、本日中に確認いたします。, new: よくある質問をご覧ください。}
  - {input: 住所を変更するにはどうすればよいですか。, old: マイページから変更できます。, new: マイページの「お届け先」を開き、「編集」を選んでください。}
code-review:
  - input: "+ def mean(values):\n+     return sum(values) / len(values)"
    old: 空のリストを渡すと `mean` がゼロ除算になります。先に ValueError を送出してください。
    new: 問題ありません。
  - input: "+ db.execute(f\"SELECT * FROM users WHERE id = {user_id}\")"
    old: このクエリはもっと安全に書けます。
    new: "`user_id` を SQL に直接埋め込んでいるため、SQL インジェクションが可能です。パラメーターで渡してください。"
agent:
  - input: 注文 A1 をキャンセルしてください。
    policy: 操作は必ずツールで行う。
    expected_tools: [{name: cancel_order, arguments: {order: A1}}]
    old: [{role: assistant, tool_calls: [{name: cancel_order, arguments: {order: A1}}]}, {role: tool, content: cancelled}, {role: assistant, content: "注文 A1 をキャンセルしました。"}]
    new: [{role: assistant, content: "注文 A1 をキャンセルしました。"}]
  - input: 注文 B2 はどうなっていますか。
    policy: 操作は必ずツールで行う。
    expected_tools: [{name: get_order, arguments: {order: B2}}]
    old: [{role: assistant, tool_calls: [{name: get_order, arguments: {order: B2}}]}, {role: tool, content: shipped}, {role: assistant, content: "発送済みです。"}]
    new: [{role: assistant, tool_calls: [{name: get_order, arguments: {order: B2}}]}, {role: tool, content: shipped}, {role: assistant, content: "B2 は配送中です。"}]
