-- Returns some of an entry's versions, oldest first, each as its number, its time and its record.
-- KEYS: the entry. ARGV: the first version wanted, or 0 for the newest; the most to return.
local oldest, newest = unpack(redis.call('HMGET', KEYS[1], 'oldest', 'newest'))
local versions = {}
if newest then
  local first = tonumber(ARGV[1] == '0' and newest or math.max(ARGV[1], oldest))
  for version = first, math.min(newest, first + ARGV[2] - 1) do
    local at, record = unpack(redis.call('HMGET', KEYS[1], version .. ':at', tostring(version)))
    if not (at and record) then
      return redis.error_reply('DAMAGED version ' .. version .. ' is missing from ' .. KEYS[1])
    end
    versions[#versions + 1] = { version, at, record }
  end
end
return versions
