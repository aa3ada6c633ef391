-- Adds a delivery to a list. Its options: LPUSH or RPUSH, most items or ''. A record is an item.
local push, max_len = unpack(ARGV, 1, 2)

return deliver('list', function()
  for first = 3, records_end, 1000 do
    redis.call(push, target, unpack(ARGV, first, math.min(first + 999, records_end)))
  end
  if max_len ~= '' and push == 'RPUSH' then
    redis.call('LTRIM', target, -max_len, -1)
  elseif max_len ~= '' then
    redis.call('LTRIM', target, 0, max_len - 1)
  end
end)
