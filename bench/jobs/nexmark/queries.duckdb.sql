-- The tables, and the queries that DuckDB cannot run as Redbrook has them.
create view person as from read_json('${DATA}/person.jsonl', columns = {
  id: 'bigint', name: 'text', city: 'text', state: 'text', date_time: 'timestamp'});
create view auction as from read_json('${DATA}/auction.jsonl', columns = {
  id: 'bigint', item_name: 'text', date_time: 'timestamp', expires: 'timestamp', seller: 'bigint', category: 'bigint'});
create view bid as from read_json('${DATA}/bid.jsonl', columns = {
  auction: 'bigint', bidder: 'bigint', price: 'bigint', channel: 'text', url: 'text', date_time: 'timestamp', extra: 'text'});
create view side as from read_json('${SIDE}');

-- q05
with counted as (
  select auction, time_bucket(interval 2 second, date_time) - back * interval 2 second as window_start, count(*) as bids
  from bid, range(5) steps(back) group by all)
select window_start, auction, bids from counted qualify bids = max(bids) over (partition by window_start)

-- q07
select b.auction, b.bidder, b.price, b.date_time
from bid b join (select max(price) as price, time_bucket(interval 10 second, date_time) as start from bid group by all) best
  on b.price = best.price and b.date_time between start and start + interval 10 second

-- q08
select distinct p.id, p.name, time_bucket(interval 10 second, p.date_time) as window_start
from person p join auction a on a.seller = p.id
  and time_bucket(interval 10 second, a.date_time) = time_bucket(interval 10 second, p.date_time)

-- q11
with marked as (
  select bidder, date_time,
    coalesce(date_time - lag(date_time) over (partition by bidder order by date_time) > interval 10 second, true) as opens
  from bid
), numbered as (
  select *, sum(opens::int) over (partition by bidder order by date_time) as session from marked
)
select bidder, min(date_time) as window_start, max(date_time) + interval 10 second as window_end, count(*) as bids
from numbered group by bidder, session

-- q12
select bidder, count(*) as bids from bid group by bidder
