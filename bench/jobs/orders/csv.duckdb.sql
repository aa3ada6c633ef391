select shop, epoch_ms(ts // 60000 * 60000) as window_start, epoch_ms(ts // 60000 * 60000 + 60000) as window_end,
  count(*) as orders, sum(amount)::bigint as total
from read_csv('${DATA}/orders.csv')
where amount > 0 group by shop, ts // 60000
