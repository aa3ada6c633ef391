-- An order for each shop, 10 a millisecond, and then a second order for a thousand of the shops.
create view orders as
  select i as id, 's' || i % ${KEYS} as shop, (1700000000000 + i // 10)::bigint as ts, (hash(i) % 1000)::bigint as amount
  from range(${KEYS} + 1000) numbers(i);
copy (from orders where id < ${KEYS}) to '${DATA}/before.jsonl';
copy (from orders where id >= ${KEYS}) to '${DATA}/after.jsonl';
