# The key is not carried among the fields, and no stage's record is built for the `select`.
name: pattern
source:
  file: {path: orders.jsonl}
  time: {field: ts, unit: ms}
steps:
  - select: [id, shop, amount]
  - match:
      by: [shop]
      within: 1m
      pattern:
        - {name: low, where: amount < 50}
        - {name: high, where: amount >= 900, follows: next}
  - select: [shop, low_id: low.id, high_id: high.id]
sinks:
  - stdout: {}
