name: pattern
source:
  file: {path: "${DATA}/orders.jsonl"}
  time: {field: ts, unit: ms, max_delay: 5s}
steps:
  - select: [id, shop, amount]
  - match:
      by: [shop]
      # Flink leaves the bound out.
      within: 59999ms
      pattern:
        - {name: low, where: amount < 50}
        - {name: high, where: amount >= 900, follows: next}
  - select: [shop, low_id: low.id, high_id: high.id]
sinks:
  - file: {path: "${OUT}/rows.jsonl"}
