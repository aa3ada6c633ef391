-- Replaces a version's record if it is still the expected one, and says whether it is now the new one.
-- KEYS: the entry. ARGV: the version, the expected record, the new one.
local stored = redis.call('HGET', KEYS[1], ARGV[1])
if stored == ARGV[2] then
  redis.call('HSET', KEYS[1], ARGV[1], ARGV[3])
  return 1
end
return stored == ARGV[3] and 1 or 0
