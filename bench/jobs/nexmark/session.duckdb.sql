with marked as (
  select *, coalesce(date_time - lag(date_time) over (partition by bidder order by date_time) > interval 10 second, true) as opens
  from read_json('${DATA}/bid.jsonl', columns = {bidder: 'bigint', date_time: 'timestamp'})
), numbered as (
  select *, sum(opens::int) over (partition by bidder order by date_time) as session from marked
)
select bidder, min(date_time) as window_start, max(date_time) + interval 10 second as window_end, count(*) as bids
from numbered group by bidder, session
