with panes as (
  select shop, ts // 60000 as pane, count(*) as orders, sum(amount) as total
  from read_json('${DATA}/orders.jsonl', columns = {shop: 'text', ts: 'bigint', amount: 'bigint'})
  where amount > 0 group by all
)
select shop, epoch_ms((pane - back) * 60000) as window_start, epoch_ms((pane - back + 5) * 60000) as window_end,
  sum(orders)::bigint as orders, sum(total)::bigint as total
from panes, range(5) steps(back) group by all
