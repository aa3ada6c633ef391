# As its case, with the ties settled that 10,000 events a second bring.
name: q06
sources:
  auction:
    file: {path: "${DATA}/auction.jsonl"}
    fields: {expires: timestamp}
    time: {field: date_time, max_delay: 4s}
  bid:
    file: {path: "${DATA}/bid.jsonl"}
    time: {field: date_time, max_delay: 4s}
sql: |
  with ranked as (
    select a.id, a.seller, b.price, b.date_time,
      row_number() over (partition by a.id order by b.price desc, b.date_time) as place
    from auction a join bid b on b.auction = a.id and b.date_time between a.date_time and a.expires)
  select seller, id,
    avg(price) over (partition by seller order by date_time, id rows between 9 preceding and current row) as mean
  from ranked where place = 1
sinks:
  - stdout: {}
