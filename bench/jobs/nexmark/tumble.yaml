# Each auction's number of bids and highest price, every 10 s.
name: tumble
source:
  file: {path: "${DATA}/bid.jsonl"}
  time: {field: date_time, max_delay: 4s}
steps:
  - window:
      tumble: 10s
      by: [auction]
      aggregate:
        bids: count(*)
        highest: max(price)
sinks:
  - file: {path: "${OUT}/rows.jsonl"}
