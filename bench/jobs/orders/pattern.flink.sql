create table orders (id bigint, shop string, ts bigint, amount bigint, t as to_timestamp_ltz(ts, 3),
  watermark for t as t - interval '5' second)
  with ('connector' = 'filesystem', 'path' = '${DATA}/orders.jsonl', 'format' = 'json');
create table results (shop string, low_id bigint, high_id bigint)
  with ('connector' = 'filesystem', 'path' = '${OUT}', 'format' = 'json');
insert into results select shop, low_id, high_id from orders match_recognize (
  partition by shop order by t
  measures low.id as low_id, high.id as high_id
  after match skip past last row
  pattern (low high) within interval '1' minute
  define low as amount < 50, high as amount >= 900);
