# Projections merge and go, except where a computation that can fail would be lost or a dead letter would change.
name: projections
source:
  file: {path: orders.jsonl}
  time: {field: at}
steps:
  - select: [at, shop, note, cents: amount * 100]
  - select: [time: at, store: shop, cents]
  - window: {tumble: 1h, by: [store], aggregate: {orders: count(*), cents: sum(cents)}}
  - select: [store, window_start, window_end, orders, cents]
  - select: [store, window_start, mean: cents / orders]
  - select: [store, window_start]
sinks:
  - stdout: {}
