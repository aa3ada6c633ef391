# The gap is longer than the input, so every session stays open until the job is drained.
name: session
source:
  file: {path: "${INPUT}", follow: true}
  time: {field: ts, unit: ms, max_delay: 5s}
steps:
  - window:
      session: 1d
      by: [shop]
      aggregate:
        orders: count(*)
        total: sum(amount)
sinks:
  - file: {path: "${OUT}/rows.jsonl"}
