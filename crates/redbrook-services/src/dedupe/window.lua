-- A key for each id, which expires. KEYS[2]: that key. ARGV[4]: the window, in milliseconds.
local function is_marked()
  return redis.call('EXISTS', KEYS[2]) == 1
end

local function mark()
  return redis.call('SET', KEYS[2], '1', 'NX', 'PX', ARGV[4]) and 1 or 0
end

