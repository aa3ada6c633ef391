select shop, id as low_id, lead(id) over in_turn as high_id
from read_json('${DATA}/orders.jsonl', columns = {id: 'bigint', shop: 'text', ts: 'bigint', amount: 'bigint'})
window in_turn as (partition by shop order by ts, id)
qualify amount < 50 and lead(amount) over in_turn >= 900 and lead(ts) over in_turn - ts < 60000
