# Adds its customer's current row to each order: XADD orders * customer_id 2 total 9.50
name: orders_with_customers
source:
  stream: {key: orders}
  fields: {customer_id: int, total: decimal}
steps:
  - lookup:
      table:
        source:
          postgres_cdc:
            url: ${DATABASE_URL}
            tables: [public.customers]
      as: customer
      match: {customer_id: id}
  - select: {customer_id: customer_id, total: total, name: customer.name, tier: customer.tier}
sinks:
  - stdout: {}
