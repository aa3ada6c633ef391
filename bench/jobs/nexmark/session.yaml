# Nexmark's query 11: the number of bids in each of a bidder's sessions.
name: session
source:
  file: {path: "${DATA}/bid.jsonl"}
  time: {field: date_time, max_delay: 4s}
steps:
  - window:
      session: 10s
      by: [bidder]
      aggregate:
        bids: count(*)
sinks:
  - file: {path: "${OUT}/rows.jsonl"}
