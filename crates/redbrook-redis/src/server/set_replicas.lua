-- Stores how many replicas must confirm a job's writes.
-- KEYS: the count. ARGV: the number, and whether a stored number above zero is kept instead.
local stored = tonumber(redis.call('GET', KEYS[1])) or 0
redis.call('SET', KEYS[1], ARGV[2] == '1' and stored > 0 and stored or ARGV[1])
