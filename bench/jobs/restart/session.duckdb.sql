select shop, epoch_ms(min(ts)) as window_start, epoch_ms(max(ts)) + interval 1 day as window_end,
  count(*) as orders, sum(amount)::bigint as total
from read_json('${DATA}/*.jsonl', columns = {shop: 'text', ts: 'bigint', amount: 'bigint'})
group by shop
