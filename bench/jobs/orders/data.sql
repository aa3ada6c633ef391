-- Orders, 10 a millisecond and up to 2 s out of order. Every tenth has a payment, up to 6 s later.
create view orders as
  select i as id, 's' || hash(i) % ${KEYS} as shop,
    (1700000000000 + i // 10 - (hash(i) >> 44) % 2000)::bigint as ts, ((hash(i) >> 24) % 1000)::bigint as amount,
    'eu-west' as region, rpad('gift wrap, please', ${NOTE_BYTES}, '.') as note
  from range(${RECORDS}) numbers(i);
copy orders to '${DATA}/orders.jsonl';
copy orders to '${DATA}/orders.csv';
copy orders to '${DATA}/orders-without-header.csv' (header false);
copy (
  select id as order_id, (ts + hash(-id) % 6000)::bigint as paid_ts, 'card' as paid_by
  from orders where id % 10 = 0 order by paid_ts
) to '${DATA}/payments.jsonl';
