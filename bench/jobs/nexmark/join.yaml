# Each bid with its auction, which opened up to 10 s before.
name: join
source:
  file: {path: "${DATA}/bid.jsonl"}
  time: {field: date_time, max_delay: 4s}
steps:
  - join:
      as: item
      match: {auction: id}
      before: 10s
      with:
        source:
          file: {path: "${DATA}/auction.jsonl"}
          time: {field: date_time, max_delay: 4s}
  - select: [auction, bidder, price, item.seller, item.category]
sinks:
  - file: {path: "${OUT}/rows.jsonl"}
