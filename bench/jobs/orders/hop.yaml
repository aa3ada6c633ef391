name: hop
source:
  file: {path: "${DATA}/orders.jsonl"}
  time: {field: ts, unit: ms, max_delay: 5s}
steps:
  - filter: amount > 0
  - window:
      hop: {size: 5m, every: 1m}
      by: [shop]
      aggregate:
        orders: count(*)
        total: sum(amount)
sinks:
  - file: {path: "${OUT}/rows.jsonl"}
