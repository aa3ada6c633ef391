select auction, bidder as low_bidder, lead(bidder) over in_turn as high_bidder, lead(price) over in_turn as high_price
from read_json('${DATA}/bid.jsonl', columns = {auction: 'bigint', bidder: 'bigint', price: 'bigint', date_time: 'timestamp'}) with ordinality
window in_turn as (partition by auction order by date_time, ordinality)
qualify price < 1000 and high_price >= 10000000 and lead(date_time) over in_turn - date_time < interval 10 second
