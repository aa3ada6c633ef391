# A low bid, and as the auction's very next one a high bid.
name: pattern
source:
  file: {path: "${DATA}/bid.jsonl"}
  time: {field: date_time, max_delay: 4s}
steps:
  - match:
      by: [auction]
      # Flink leaves the bound out.
      within: 9999ms
      pattern:
        - {name: low, where: price < 1000}
        - {name: high, where: price >= 10000000, follows: next}
  - select: [auction, low_bidder: low.bidder, high_bidder: high.bidder, high_price: high.price]
sinks:
  - file: {path: "${OUT}/rows.jsonl"}
