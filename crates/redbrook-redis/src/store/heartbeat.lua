-- Lists a worker as alive, and returns all who are.
-- KEYS: the workers, scored by when they count as dead. ARGV: the worker, and its milliseconds to live.
local workers, time = KEYS[1], now()
redis.call('ZADD', workers, time + ARGV[2], ARGV[1])
local alive = redis.call('ZRANGEBYSCORE', workers, time + 1, '+inf')
local last_death = redis.call('ZRANGE', workers, -1, -1, 'WITHSCORES')[2]
-- With none alive the expiry removes the key. It goes last: in a migrating slot, a key that is gone ends the script.
if #alive > 0 then
  redis.call('ZREMRANGEBYSCORE', workers, '-inf', time)
end
redis.call('PEXPIREAT', workers, tonumber(last_death))
return alive
