# It goes by the clock, and so has no case.
name: q12
sources:
  bid:
    file: {path: "${DATA}/bid.jsonl"}
sql: |
  select bidder, window_start, window_end, count(*) as bids
  from tumble(bid, now(), interval '10 seconds')
  group by bidder, window_start, window_end
sinks:
  - stdout: {}
