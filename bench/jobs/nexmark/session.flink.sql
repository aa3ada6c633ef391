create table bid (bidder bigint, date_time timestamp(3),
  watermark for date_time as date_time - interval '4' second)
  with ('connector' = 'filesystem', 'path' = '${DATA}/bid.jsonl', 'format' = 'json');
create table results (bidder bigint, window_start timestamp(3), window_end timestamp(3), bids bigint)
  with ('connector' = 'filesystem', 'path' = '${OUT}', 'format' = 'json');
insert into results select bidder, window_start, window_end, count(*)
  from table(session(table bid partition by bidder, descriptor(date_time), interval '10' second))
  group by bidder, window_start, window_end;
