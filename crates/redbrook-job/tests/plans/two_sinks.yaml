# A node with two readers serves both, and takes over the work of neither.
name: two_sinks
source:
  file: {path: orders.jsonl}
steps:
  - lookup:
      as: customer
      match: {customer_id: id}
      table:
        source: {file: {path: customers.jsonl}}
sinks:
  - file: {path: names.jsonl}
    steps:
      - select: [id, customer.name]
  - file: {path: counts.jsonl}
    steps:
      - window: {count: 100, by: [customer.country], aggregate: {total: sum(amount)}}
