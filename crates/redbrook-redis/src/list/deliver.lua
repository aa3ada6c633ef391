-- Adds a delivery to a list. Further ARGV: LPUSH or RPUSH, most items or '', and then the items.
local push, max_len = unpack(ARGV, 4, 5)

return deliver('list', function()
  for first = 6, #ARGV, 1000 do
    redis.call(push, target, unpack(ARGV, first, math.min(first + 999, #ARGV)))
  end
  if max_len ~= '' and push == 'RPUSH' then
    redis.call('LTRIM', target, -max_len, -1)
  elseif max_len ~= '' then
    redis.call('LTRIM', target, 0, max_len - 1)
  end
end)
