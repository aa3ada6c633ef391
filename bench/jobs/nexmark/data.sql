-- The three streams of Nexmark, the auction benchmark of Tucker, Tufte, Papadimos and Maier, as Beam and Flink run it.
-- Of each 50 events, 1 is a person, 3 are auctions and 46 are bids. There are RATE of them in a second of event time.
-- Half of the bids go to one hot auction, and three quarters come from one hot bidder; both change every HOT ids.
create macro dice(i, salt, sides) as (hash(i, salt, ${SEED}) % sides::ubigint)::bigint;
create macro moment(i) as timestamp '2024-05-01 23:59:00' + to_milliseconds(i * 1000 // ${RATE});
create macro filler(i, size) as left(repeat(md5(i::text), 16), (size * ${PAD})::int);
create macro money(i, salt) as round(100 * pow(10, dice(i, salt, 6000) / 1000))::bigint;
create macro someone(i, salt, hot) as 1000 + case when dice(i, salt, 4) > 0 then i // 50 // ${HOT} * ${HOT} + hot
  else greatest(i // 50 - 999, 0) + dice(i, salt + 1, least(i // 50 + 1, 1000)) end;

create view person as
  select 1000 + i // 50 as id, ['Ada', 'Bo', 'Cy', 'Di', 'Eli'][1 + dice(i, 1, 5)] || ' ' || filler(i, 8) as name,
    md5(i::text)[:7] || '@example.com' as email_address, md5(i::text)[:19] as credit_card,
    ['Phoenix', 'Los Angeles', 'Boise', 'Portland', 'Seattle', 'Cheyenne'][1 + dice(i, 2, 6)] as city,
    ['AZ', 'CA', 'ID', 'OR', 'WA', 'WY'][1 + dice(i, 2, 6)] as state, moment(i) as date_time, filler(i, 130) as extra
  from range(0, ${RECORDS}, 50) events(i);

create view auction as
  select 1000 + i // 50 * 3 + i % 50 - 1 as id, filler(i, 12) as item_name, filler(-i, 50) as description,
    money(i, 3) as initial_bid, money(i, 3) + money(i, 4) as reserve, moment(i) as date_time,
    moment(i + 1 + dice(i, 5, 34 * ${HOT})) + interval 1 millisecond as expires, someone(i, 6, 0) as seller,
    10 + dice(i, 8, 5) as category, filler(i, 390) as extra
  from range(${RECORDS}) events(i) where i % 50 between 1 and 3;

create view bid as
  select 1000 + case when dice(i, 9, 2) > 0 then newest // ${HOT} * ${HOT}
      else greatest(newest - ${HOT}, 0) + dice(i, 10, least(newest, ${HOT}) + 1) end as auction,
    someone(i, 11, 1) as bidder, money(i, 13) as price,
    case when outlet < 4 then ['Google', 'Facebook', 'Baidu', 'Apple'][1 + outlet] else 'channel-' || outlet end as channel,
    'https://www.example.com/' || md5(outlet::text)[:4] || '/' || md5(outlet::text)[5:8] || '/' || md5(outlet::text)[9:12]
      || '/item.htm?query=1' || case when outlet >= 4 and outlet % 10 > 0 then '&channel_id=' || outlet * 7919 else '' end as url,
    moment(i) as date_time, filler(i, 68) as extra
  from (select i, i // 50 * 3 + 2 as newest, case when dice(i, 14, 2) > 0 then dice(i, 15, 4) else 4 + dice(i, 15, 100 * ${HOT}) end as outlet
    from range(${RECORDS}) events(i) where i % 50 > 3);

copy person to '${DATA}/person.jsonl';
copy auction to '${DATA}/auction.jsonl';
copy bid to '${DATA}/bid.jsonl';
