select auction, time_bucket(interval 10 second, date_time) as window_start, window_start + interval 10 second as window_end,
  count(*) as bids, max(price) as highest
from read_json('${DATA}/bid.jsonl', columns = {auction: 'bigint', price: 'bigint', date_time: 'timestamp'})
group by auction, window_start
