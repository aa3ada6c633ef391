-- Appends a delivery to a stream. Its options: most entries or '', most milliseconds of age or ''.
-- A record is an entry's names and values, led by how many they are.
local max_len, max_age = unpack(ARGV, 1, 2)

return deliver('stream', function()
  local at = 3
  while at <= records_end do
    local last = at + ARGV[at]
    redis.call('XADD', target, '*', unpack(ARGV, at + 1, last))
    at = last + 1
  end
  if max_len ~= '' then
    redis.call('XTRIM', target, 'MAXLEN', max_len)
  end
  if max_age ~= '' then
    redis.call('XTRIM', target, 'MINID', math.max(now() - max_age, 0))
  end
end)
