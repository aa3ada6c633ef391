-- Books the first free span of a step's time, and returns the microseconds until it begins.
-- KEYS: the time at which the last booking ends. ARGV: the span, in microseconds.
local time = redis.call('TIME')
local now = time[1] * 1e6 + time[2]
local begins = math.max(now, tonumber(redis.call('GET', KEYS[1])) or 0)
local ends = begins + math.ceil(tonumber(ARGV[1]))
redis.call('SET', KEYS[1], ends, 'PX', string.format('%d', (ends - now) / 1000 + 2))
return begins - now
