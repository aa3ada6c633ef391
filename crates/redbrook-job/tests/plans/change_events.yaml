# A table of change events keeps its rows whole.
name: change_events
source:
  file: {path: orders.jsonl}
steps:
  - lookup:
      as: customer
      kind: inner
      match: {customer_id: id}
      table:
        source: {file: {path: customers.jsonl}}
        changes: true
  - select: [id, customer.name]
sinks:
  - stdout: {}
