create table bid (auction bigint, bidder bigint, price bigint, date_time timestamp(3),
  watermark for date_time as date_time - interval '4' second)
  with ('connector' = 'filesystem', 'path' = '${DATA}/bid.jsonl', 'format' = 'json');
create table results (auction bigint, low_bidder bigint, high_bidder bigint, high_price bigint)
  with ('connector' = 'filesystem', 'path' = '${OUT}', 'format' = 'json');
insert into results select auction, low_bidder, high_bidder, high_price from bid match_recognize (
  partition by auction order by date_time
  measures low.bidder as low_bidder, high.bidder as high_bidder, high.price as high_price
  after match skip past last row
  pattern (low high) within interval '10' second
  define low as price < 1000, high as price >= 10000000);
