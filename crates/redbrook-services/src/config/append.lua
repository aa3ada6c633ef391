-- Adds a version to an entry if it is the next one, and says whether the entry now has it. It is safe to repeat.
-- KEYS: the entry, its group's ids, the groups. ARGV: the version, its record, how many versions to keep, the id,
-- the group, the group's channel.
local entry, ids, groups = KEYS[1], KEYS[2], KEYS[3]
local version, record, keep, id, group, channel = unpack(ARGV)
local oldest, newest, stored = unpack(redis.call('HMGET', entry, 'oldest', 'newest', version))
if (newest or 0) + 1 ~= tonumber(version) then
  return stored == record and 1 or 0
end

-- Whatever can be refused comes before the entry changes. Listeners look only once the script has ended.
redis.call('SPUBLISH', channel, '')
redis.call('SADD', groups, group)
redis.call('SADD', ids, id)
oldest = tonumber(oldest) or 1
local oldest_kept = math.max(oldest, version - keep + 1)
redis.call('HSET', entry, version, record, version .. ':at', string.format('%.0f', now_micros()), 'newest', version,
  'oldest', tostring(oldest_kept))
for old = oldest, oldest_kept - 1 do
  redis.call('HDEL', entry, tostring(old), old .. ':at')
end
return 1
