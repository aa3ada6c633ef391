# Keeps a hash in Redis for each row of a table: HGETALL customer:2
name: customer_cache
source:
  postgres_cdc:
    url: ${DATABASE_URL}
    tables: [public.customers]
sinks:
  - hash: {key: "customer:{id}"}
