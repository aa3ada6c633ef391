create table orders (shop string, ts bigint, amount bigint, t as to_timestamp_ltz(ts, 3),
  watermark for t as t - interval '5' second)
  with ('connector' = 'filesystem', 'path' = '${DATA}/orders.jsonl', 'format' = 'json');
create table results (shop string, window_start timestamp(3), window_end timestamp(3), orders bigint, total bigint)
  with ('connector' = 'filesystem', 'path' = '${OUT}', 'format' = 'json');
insert into results select shop, window_start, window_end, count(*), sum(amount)
  from table(tumble(table orders, descriptor(t), interval '1' minute))
  where amount > 0 group by shop, window_start, window_end;
