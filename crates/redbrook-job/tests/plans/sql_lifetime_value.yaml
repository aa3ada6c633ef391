name: lifetime-value
sources:
  customers:
    file: {path: customers.jsonl}
    changes: true
    key: [id]
  orders:
    file: {path: orders.jsonl}
    changes: true
    key: [id]
    fields: {placed_at: timestamp}
sql: |
  select c.id, c.name, count(o.id) as orders, coalesce(sum(o.cents), 0) as cents, max(o.placed_at) as latest
  from customers c left join orders o on o.customer_id = c.id and o.status = 'paid'
  group by c.id, c.name
sinks:
  - stdout: {}
