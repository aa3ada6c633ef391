create table orders (id bigint, shop string, ts bigint, amount bigint, t as to_timestamp_ltz(ts, 3),
  watermark for t as t - interval '5' second)
  with ('connector' = 'filesystem', 'path' = '${DATA}/orders.jsonl', 'format' = 'json');
create table payments (order_id bigint, paid_ts bigint, paid_by string, t as to_timestamp_ltz(paid_ts, 3),
  watermark for t as t - interval '5' second)
  with ('connector' = 'filesystem', 'path' = '${DATA}/payments.jsonl', 'format' = 'json');
create table results (id bigint, shop string, amount bigint, paid_by string)
  with ('connector' = 'filesystem', 'path' = '${OUT}', 'format' = 'json');
insert into results select id, shop, amount, paid_by from orders join payments
  on id = order_id and payments.t between orders.t and orders.t + interval '5' second;
