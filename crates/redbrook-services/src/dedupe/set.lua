-- Ids in a set. KEYS[2]: the set. ARGV[4]: the id.
local function is_marked()
  return redis.call('SISMEMBER', KEYS[2], ARGV[4]) == 1
end

local function mark()
  return redis.call('SADD', KEYS[2], ARGV[4])
end

