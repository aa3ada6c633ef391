name: q19
sources:
  bid:
    file: {path: bid.jsonl}
    time: {field: date_time, max_delay: 4s}
sql: |
  select * from (
    select auction, bidder, price, row_number() over (partition by auction order by price desc, date_time) as place from bid) ranked
  where place <= 10
sinks:
  - stdout: {}
