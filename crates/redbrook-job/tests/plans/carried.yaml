# What a `set` or a `select` makes for an earlier step does not travel on to later ones.
name: carried
source:
  file: {path: orders.jsonl}
  time: {field: at}
steps:
  - set: {net: amount - discount, is_test: shop like 'test%'}
  - filter: not is_test
  - dedupe: {by: [id], within: 1h}
  - select: [shop, customer, cents: net * 100, tax: net * rate]
  - filter: tax > 0
  - rate_limit: {per_second: 10, by: [customer]}
  - rate_limit: {per_second: 1000}
  - running: {by: [shop], aggregate: {total: sum(cents)}}
sinks:
  - stdout: {}
