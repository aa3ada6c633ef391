-- Flink cannot skip a header, so it reads a copy that has none.
create table orders (id bigint, shop string, ts bigint, amount bigint, region string, note string, t as to_timestamp_ltz(ts, 3),
  watermark for t as t - interval '5' second)
  with ('connector' = 'filesystem', 'path' = '${DATA}/orders-without-header.csv', 'format' = 'csv');
create table results (shop string, window_start timestamp(3), window_end timestamp(3), orders bigint, total bigint)
  with ('connector' = 'filesystem', 'path' = '${OUT}', 'format' = 'json');
insert into results select shop, window_start, window_end, count(*), sum(amount)
  from table(tumble(table orders, descriptor(t), interval '1' minute))
  where amount > 0 group by shop, window_start, window_end;
