name: correlated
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
  select c.id, (select count(*) from orders o where o.customer_id = c.id) as orders from customers c
sinks:
  - stdout: {}
