name: orders
source:
  values:
    - {shop: north, amount: 12, placed_at: "2025-05-01T10:00:05Z"}
    - {shop: north, amount: 30, placed_at: "2025-05-01T10:00:40Z"}
    - {shop: south, amount: 7, placed_at: "2025-05-01T10:01:10Z"}
  time: {field: placed_at, max_delay: 5s}
steps:
  - filter: amount > 0
  - id: revenue
    window:
      tumble: 1m
      by: [shop]
      aggregate:
        orders: count(*)
        total: sum(amount)
sinks:
  - stdout: {}

tests:
  - name: a refund is left out
    input:
      - {shop: north, amount: 5, placed_at: "2025-05-01T10:00:00Z"}
      - {shop: north, amount: -5, placed_at: "2025-05-01T10:00:01Z"}
    expect:
      - {shop: north, window_start: "2025-05-01T10:00:00Z", window_end: "2025-05-01T10:01:00Z", orders: 1, total: 5}
