name: shop
redis:
  url: redis://localhost
  prefix: example
http:
  listen: 127.0.0.1:8080
registry:
  metadata: {version: 1}
consumers:
  stock: {concurrency: 8, max_attempts: 5}
app:
  orders_per_minute: 5
