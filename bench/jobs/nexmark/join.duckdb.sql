select auction, bidder, price, seller, category
from read_json('${DATA}/bid.jsonl', columns = {auction: 'bigint', bidder: 'bigint', price: 'bigint', date_time: 'timestamp'}) b
join read_json('${DATA}/auction.jsonl', columns = {id: 'bigint', seller: 'bigint', category: 'bigint', date_time: 'timestamp'}) a
  on auction = id and a.date_time between b.date_time - interval 10 second and b.date_time
