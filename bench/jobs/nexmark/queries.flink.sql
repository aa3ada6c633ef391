-- The tables, and the queries that Flink cannot run as Redbrook has them, or runs better in another form.
create table person (id bigint, name string, city string, state string, date_time timestamp(3),
  watermark for date_time as date_time - interval '4' second)
  with ('connector' = 'filesystem', 'path' = '${DATA}/person.jsonl', 'format' = 'json');
create table auction (id bigint, item_name string, date_time timestamp(3), expires timestamp(3), seller bigint, category bigint,
  watermark for date_time as date_time - interval '4' second)
  with ('connector' = 'filesystem', 'path' = '${DATA}/auction.jsonl', 'format' = 'json');
create table bid (auction bigint, bidder bigint, price bigint, channel string, url string, date_time timestamp(3), extra string,
  watermark for date_time as date_time - interval '4' second)
  with ('connector' = 'filesystem', 'path' = '${DATA}/bid.jsonl', 'format' = 'json');
create table side (`key` bigint, `value` string) with ('connector' = 'filesystem', 'path' = '${SIDE}', 'format' = 'json');

-- q04
with sold as (
  select a.id, a.category, max(b.price) as price
  from auction a join bid b on b.auction = a.id and b.date_time between a.date_time and a.expires
  group by a.id, a.category)
select category, avg(cast(price as double)) as mean from sold group by category

-- q05
with counted as (
  select auction, window_start, window_end, count(*) as bids
  from table(hop(table bid, descriptor(date_time), interval '2' second, interval '10' second))
  group by auction, window_start, window_end),
most as (select window_start, window_end, max(bids) as bids from counted group by window_start, window_end)
select c.window_start, c.auction, c.bids
from counted c join most m on m.window_start = c.window_start and m.window_end = c.window_end and c.bids >= m.bids

-- q07
-- On `window_time`, which is 1 ms before the end, this is an interval join and frees its state.
select b.auction, b.bidder, b.price, b.date_time
from bid b join (
  select max(price) as price, window_time from table(tumble(table bid, descriptor(date_time), interval '10' second))
  group by window_start, window_end, window_time) best
on b.price = best.price
  and b.date_time between best.window_time - interval '9.999' second and best.window_time + interval '0.001' second

-- q08
select p.id, p.name, p.window_start
from (
  select id, name, window_start, window_end from table(tumble(table person, descriptor(date_time), interval '10' second))
  group by id, name, window_start, window_end) p
join (
  select seller, window_start, window_end from table(tumble(table auction, descriptor(date_time), interval '10' second))
  group by seller, window_start, window_end) a
on a.seller = p.id and a.window_start = p.window_start and a.window_end = p.window_end

-- q10
select auction, price, date_format(date_time, 'yyyy-MM-dd') as dt, date_format(date_time, 'HH:mm') as hm from bid

-- q11
select bidder, window_start, window_end, count(*) as bids
from table(session(table bid partition by bidder, descriptor(date_time), interval '10' second))
group by bidder, window_start, window_end

-- q12
with seen as (select bidder, proctime() as seen_at from bid)
select bidder, window_start, window_end, count(*) as bids
from table(tumble(table seen, descriptor(seen_at), interval '10' second))
group by bidder, window_start, window_end

-- q13
select b.auction, b.price, s.`value` from bid b join side s on s.`key` = b.auction % 1000

-- q14
select auction, bidder, 0.908 * price as euros,
  case when hour(date_time) between 8 and 18 then 'day' when hour(date_time) <= 6 or hour(date_time) >= 20 then 'night'
    else 'other' end as part,
  char_length(extra) - char_length(replace(extra, 'c', '')) as letters
from bid where 0.908 * price > 1000000 and 0.908 * price < 50000000

-- q15
select date_format(date_time, 'yyyy-MM-dd') as dt,
  count(*) as bids,
  count(*) filter (where price < 10000) as bids_1,
  count(*) filter (where price >= 10000 and price < 1000000) as bids_2,
  count(*) filter (where price >= 1000000) as bids_3,
  count(distinct bidder) as bidders,
  count(distinct bidder) filter (where price < 10000) as bidders_1,
  count(distinct bidder) filter (where price >= 10000 and price < 1000000) as bidders_2,
  count(distinct bidder) filter (where price >= 1000000) as bidders_3,
  count(distinct auction) as auctions,
  count(distinct auction) filter (where price < 10000) as auctions_1,
  count(distinct auction) filter (where price >= 10000 and price < 1000000) as auctions_2,
  count(distinct auction) filter (where price >= 1000000) as auctions_3
from bid group by date_format(date_time, 'yyyy-MM-dd')

-- q16
select channel, date_format(date_time, 'yyyy-MM-dd') as dt, max(date_format(date_time, 'HH:mm')) as hm,
  count(*) as bids,
  count(*) filter (where price < 10000) as bids_1,
  count(*) filter (where price >= 10000 and price < 1000000) as bids_2,
  count(*) filter (where price >= 1000000) as bids_3,
  count(distinct bidder) as bidders,
  count(distinct bidder) filter (where price < 10000) as bidders_1,
  count(distinct bidder) filter (where price >= 10000 and price < 1000000) as bidders_2,
  count(distinct bidder) filter (where price >= 1000000) as bidders_3,
  count(distinct auction) as auctions,
  count(distinct auction) filter (where price < 10000) as auctions_1,
  count(distinct auction) filter (where price >= 10000 and price < 1000000) as auctions_2,
  count(distinct auction) filter (where price >= 1000000) as auctions_3
from bid where channel not like 'channel-%' or channel like '%00' group by channel, date_format(date_time, 'yyyy-MM-dd')

-- q17
select auction, date_format(date_time, 'yyyy-MM-dd') as dt,
  count(*) as bids,
  count(*) filter (where price < 10000) as bids_1,
  count(*) filter (where price >= 10000 and price < 1000000) as bids_2,
  count(*) filter (where price >= 1000000) as bids_3,
  min(price) as lowest, max(price) as highest, avg(cast(price as double)) as mean, sum(price) as total
from bid group by auction, date_format(date_time, 'yyyy-MM-dd')

-- q18
select auction, bidder, price, date_time
from (select *, row_number() over (partition by bidder, auction order by date_time desc) as place from bid)
where place = 1

-- q21
select auction, channel,
  case lower(channel) when 'apple' then '0' when 'google' then '1' when 'facebook' then '2' when 'baidu' then '3'
    else regexp_extract(url, '(&|^)channel_id=([^&]*)', 2) end as channel_id
from bid
where regexp(url, '(&|^)channel_id=') or lower(channel) in ('apple', 'google', 'facebook', 'baidu')

-- q22
select auction, split_index(url, '/', 3) as dir1, split_index(url, '/', 4) as dir2, split_index(url, '/', 5) as dir3 from bid
