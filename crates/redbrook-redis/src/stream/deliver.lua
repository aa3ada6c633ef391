-- Appends a delivery to a stream, if the marker held for its sender is the previous one. Returns the marker that
-- was held. KEYS: the stream, the job's markers for it.
-- ARGV: sender, previous marker, marker, most entries or '', most milliseconds of age or '', and then each entry's
-- names and values, led by how many they are.
local stream, markers = KEYS[1], KEYS[2]
local sender, previous, marker, max_len, max_age = unpack(ARGV, 1, 5)

for index, wanted in ipairs({ 'stream', 'hash' }) do
  local found = redis.call('TYPE', KEYS[index]).ok
  if found ~= wanted and found ~= 'none' then
    return redis.error_reply('WRONGTYPE ' .. KEYS[index] .. ' holds a ' .. found .. ', not a ' .. wanted)
  end
end

-- Writing the marker back gives WAIT a write after a repeat, and fails before any entry if it is not permitted.
local held = redis.call('HGET', markers, sender) or '0-0'
redis.call('HSET', markers, sender, held)
if held ~= previous then
  return held
end

local at = 6
while ARGV[at] do
  local last = at + ARGV[at]
  redis.call('XADD', stream, '*', unpack(ARGV, at + 1, last))
  at = last + 1
end
redis.call('HSET', markers, sender, marker)

if max_len ~= '' then
  redis.call('XTRIM', stream, 'MAXLEN', max_len)
end
if max_age ~= '' then
  redis.call('XTRIM', stream, 'MINID', math.max(now() - max_age, 0))
end
return held
