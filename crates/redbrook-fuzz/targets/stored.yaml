name: stored
partitions: 1
source: &orders
  generate: {count: 16, fields: {id: n, ts: n * 23, shop: "concat('s', n % 2)", amount: n * 7 % 11}}
  time: {field: ts, unit: s, max_delay: 20s}
sinks:
  - stdout: {}
    steps:
      - window:
          hop: {size: 2m, every: 1m}
          by: [shop]
          aggregate:
            mean: avg(amount)
            latest: last(id)
            amounts: count(distinct amount)
            roughly: approx_count_distinct(amount)
            median: approx_quantile(amount, 0.5)
            common: top_k(amount, 2)
  - stdout: {}
    steps:
      - window: {session: 50s, by: [shop], aggregate: {orders: count(*)}}
  - stdout: {}
    steps:
      - running: {by: [shop], aggregate: {total: sum(amount)}, ttl: 1h}
  - stdout: {}
    steps:
      - match:
          by: [shop]
          within: 3m
          pattern: [{name: low, where: amount < 5, times: "+"}, {name: high, where: amount > 8}]
  - stdout: {}
    steps:
      - join: {kind: full, as: other, match: {amount: id}, before: 10m, with: {source: *orders}}
