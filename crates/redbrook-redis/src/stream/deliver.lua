-- Appends a delivery to a stream. Its options: most entries or '', most milliseconds of age or ''.
-- The records are one MessagePack list: each entry's names and values, led by how many they are.
local max_len, max_age = unpack(ARGV, 1, 2)

return deliver('stream', function()
  local call, unpack, records = redis.call, unpack, cmsgpack.unpack(ARGV[3])
  local at, length = 1, #records
  while at <= length do
    local last = at + records[at]
    call('XADD', target, '*', unpack(records, at + 1, last))
    at = last + 1
  end
  if max_len ~= '' then
    redis.call('XTRIM', target, 'MAXLEN', max_len)
  end
  if max_age ~= '' then
    redis.call('XTRIM', target, 'MINID', math.max(now() - max_age, 0))
  end
end)
