name: q05
sources:
  bid:
    file: {path: bid.jsonl}
    time: {field: date_time, max_delay: 4s}
sql: |
  with counted as (
    select auction, window_start, count(*) as bids
    from hop(bid, date_time, interval '2 seconds', interval '10 seconds')
    group by auction, window_start, window_end),
  most as (select window_start, max(bids) as bids from counted group by window_start)
  select c.window_start, c.auction, c.bids
  from counted c join most m on m.window_start = c.window_start and c.bids >= m.bids
sinks:
  - stdout: {}
