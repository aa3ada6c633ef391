select id, shop, amount, paid_by
from read_json('${DATA}/orders.jsonl', columns = {id: 'bigint', shop: 'text', ts: 'bigint', amount: 'bigint'})
join read_json('${DATA}/payments.jsonl') on id = order_id and paid_ts between ts and ts + 5000
