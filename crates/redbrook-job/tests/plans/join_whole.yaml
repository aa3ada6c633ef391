# A sink that takes the joined records whole needs all of both sides. Only a `select` can say what that is.
name: join_whole
source:
  file: {path: orders.jsonl}
  time: {field: ts, unit: ms}
steps:
  - select: [id, amount]
  - id: paid
    join:
      as: payment
      kind: full
      match: {id: order_id}
      before: 1m
      with:
        source:
          file: {path: payments.jsonl}
          time: {field: paid_ts, unit: ms}
  - dedupe: {by: [payment.receipt], within: 1h}
sinks:
  - stdout: {}
