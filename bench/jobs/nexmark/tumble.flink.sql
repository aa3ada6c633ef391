create table bid (auction bigint, price bigint, date_time timestamp(3),
  watermark for date_time as date_time - interval '4' second)
  with ('connector' = 'filesystem', 'path' = '${DATA}/bid.jsonl', 'format' = 'json');
create table results (auction bigint, window_start timestamp(3), window_end timestamp(3), bids bigint, highest bigint)
  with ('connector' = 'filesystem', 'path' = '${OUT}', 'format' = 'json');
insert into results select auction, window_start, window_end, count(*), max(price)
  from table(tumble(table bid, descriptor(date_time), interval '10' second))
  group by auction, window_start, window_end;
