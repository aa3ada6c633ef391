-- Lists a worker as alive, and returns all who are.
-- KEYS: the workers, scored by when they count as dead. ARGV: the worker, and its milliseconds to live.
local workers, time = KEYS[1], now()
redis.call('ZADD', workers, time + ARGV[2], ARGV[1])
redis.call('ZREMRANGEBYSCORE', workers, '-inf', time)
local last = redis.call('ZRANGE', workers, -1, -1, 'WITHSCORES')[2]
if last then
  redis.call('PEXPIREAT', workers, tonumber(last))
end
return redis.call('ZRANGE', workers, 0, -1)
