name: csv
source:
  file: {path: "${DATA}/orders.csv"}
  fields: {amount: int}
  time: {field: ts, unit: ms, max_delay: 5s}
steps:
  - filter: amount > 0
  - window:
      tumble: 1m
      by: [shop]
      aggregate:
        orders: count(*)
        total: sum(amount)
sinks:
  - file: {path: "${OUT}/rows.jsonl"}
