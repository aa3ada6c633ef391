with marked as (
  select *, coalesce(ts - lag(ts) over (partition by shop order by ts) > 3000, true) as opens
  from read_json('${DATA}/orders.jsonl', columns = {shop: 'text', ts: 'bigint', amount: 'bigint'})
  where amount > 0
), numbered as (
  select *, sum(opens::int) over (partition by shop order by ts) as session from marked
)
select shop, epoch_ms(min(ts)) as window_start, epoch_ms(max(ts) + 3000) as window_end,
  count(*) as orders, sum(amount)::bigint as total
from numbered group by shop, session
