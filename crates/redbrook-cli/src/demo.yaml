name: shop-revenue
partitions: 4
source:
  generate:
    rate: 2000
    fields:
      id: n
      shop: "['Lisbon', 'Oslo', 'Porto', 'Turin', 'Zagreb'][1 + hash(n) % 5]"
      customer: hash(n || 'c') % 5000
      placed_at: now()
      # Now and then a till sends nonsense.
      amount: case when hash(n || 'x') % 15000 = 0 then 'twelve' else cast(5 + hash(n || 'a') % 200 as text) end
  time: {field: placed_at, max_delay: 1s}
steps:
  - set: {amount: cast(amount as int)}
  - id: revenue
    window:
      tumble: 5s
      by: [shop]
      aggregate:
        orders: count(*)
        customers: count(distinct customer)
        total: sum(amount)
  - id: takings
    running:
      by: [shop]
      aggregate:
        last_five_seconds: last(total)
        so_far: sum(total)
sinks:
  - stdout: {}
