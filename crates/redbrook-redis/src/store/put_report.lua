-- Puts a report under a topic, or takes it off. KEYS: the topic. ARGV: the name, the text, its milliseconds to live.
-- A field holds the time at which it runs out, a colon, and the text.
local topic, time, ttl = KEYS[1], now(), tonumber(ARGV[3])
if ttl == 0 then
  return redis.call('HDEL', topic, ARGV[1])
end
if redis.call('HSET', topic, ARGV[1], string.format('%d:', time + ttl) .. ARGV[2]) == 1 then
  local fields = redis.call('HGETALL', topic)
  for index = 1, #fields, 2 do
    if (tonumber(fields[index + 1]:match('^%d+')) or 0) <= time then
      redis.call('HDEL', topic, fields[index])
    end
  end
end
if redis.call('PTTL', topic) < ttl then
  redis.call('PEXPIRE', topic, ttl)
end
