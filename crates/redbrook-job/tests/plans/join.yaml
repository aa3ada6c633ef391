# The first `select` goes, since the join carries no more. The second becomes part of the join.
name: join
source:
  file: {path: orders.jsonl}
  time: {field: ts, unit: ms}
steps:
  - select: [id, shop, amount]
  - join:
      as: payment
      match: {id: order_id}
      after: 5s
      with:
        source:
          file: {path: payments.jsonl}
          time: {field: paid_ts, unit: ms}
  - select: [id, shop, amount, payment.paid_by]
sinks:
  - stdout: {}
