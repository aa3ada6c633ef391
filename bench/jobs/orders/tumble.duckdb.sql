select shop, epoch_ms(ts // 60000 * 60000) as window_start, epoch_ms(ts // 60000 * 60000 + 60000) as window_end,
  count(*) as orders, sum(amount)::bigint as total
from read_json('${DATA}/orders.jsonl', columns = {shop: 'text', ts: 'bigint', amount: 'bigint'})
where amount > 0 group by shop, ts // 60000
