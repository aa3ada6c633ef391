create table orders (shop string, ts bigint, amount bigint, t as to_timestamp_ltz(ts, 3),
  watermark for t as t - interval '5' second)
  with ('connector' = 'filesystem', 'path' = '${DATA}/orders.jsonl', 'format' = 'json');
create table results (shop string, window_start timestamp(3), window_end timestamp(3), orders bigint, total bigint)
  with ('connector' = 'filesystem', 'path' = '${OUT}', 'format' = 'json');
create view paid as select * from orders where amount > 0;
insert into results select shop, window_start, window_end, count(*), sum(amount)
  from table(session(table paid partition by shop, descriptor(t), interval '3' second))
  group by shop, window_start, window_end;
