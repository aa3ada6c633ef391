name: join
source:
  file: {path: "${DATA}/orders.jsonl"}
  time: {field: ts, unit: ms, max_delay: 5s}
steps:
  - select: [id, shop, amount]
  - join:
      as: payment
      match: {id: order_id}
      after: 5s
      with:
        source:
          file: {path: "${DATA}/payments.jsonl"}
          time: {field: paid_ts, unit: ms, max_delay: 5s}
  - select: [id, shop, amount, payment.paid_by]
sinks:
  - file: {path: "${OUT}/rows.jsonl"}
