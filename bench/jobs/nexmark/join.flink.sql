create table bid (auction bigint, bidder bigint, price bigint, date_time timestamp(3),
  watermark for date_time as date_time - interval '4' second)
  with ('connector' = 'filesystem', 'path' = '${DATA}/bid.jsonl', 'format' = 'json');
create table auction (id bigint, seller bigint, category bigint, date_time timestamp(3),
  watermark for date_time as date_time - interval '4' second)
  with ('connector' = 'filesystem', 'path' = '${DATA}/auction.jsonl', 'format' = 'json');
create table results (auction bigint, bidder bigint, price bigint, seller bigint, category bigint)
  with ('connector' = 'filesystem', 'path' = '${OUT}', 'format' = 'json');
insert into results select b.auction, bidder, price, seller, category from bid b join auction a
  on b.auction = a.id and a.date_time between b.date_time - interval '10' second and b.date_time;
