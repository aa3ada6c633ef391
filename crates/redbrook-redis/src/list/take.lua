-- Gives the staged items after a number or, if there are none, stages the next ones of the list. Item N has the id 0-N.
-- KEYS: the list, the staging stream. ARGV: that number, most items, LPOP or RPOP or '' to stage none.
-- Returns the number of the first item, the number that the list's last one will get, and the items.
local list, staging = KEYS[1], KEYS[2]
local after, limit, pop = ARGV[1], tonumber(ARGV[2]), ARGV[3]
local MOST_BYTES = 2 * 1024 * 1024

local found = redis.call('TYPE', list).ok
if found ~= 'list' and found ~= 'none' then
  return redis.error_reply('WRONGTYPE ' .. list .. ' holds a ' .. found .. ', not a list')
end

local last = 0
if redis.call('EXISTS', staging) == 1 then
  local info = redis.call('XINFO', 'STREAM', staging)
  for at = 1, #info, 2 do
    if info[at] == 'last-generated-id' then
      last = tonumber(info[at + 1]:sub(3))
      -- A write for WAIT, since whoever staged these may not have waited.
      redis.call('XSETID', staging, info[at + 1])
    end
  end
end
local goal = last + redis.call('LLEN', list)

local items, staged = {}, redis.call('XRANGE', staging, '(0-' .. after, '+', 'COUNT', limit)
for index, entry in ipairs(staged) do
  items[index] = entry[2][2]
end
if staged[1] then
  return { tonumber(staged[1][1]:sub(3)), goal, items }
end

local bytes = 0
while pop ~= '' and #items < limit and bytes < MOST_BYTES do
  -- Added before it is popped, so that a command which is not permitted loses nothing.
  local item = redis.call('LINDEX', list, pop == 'LPOP' and 0 or -1)
  if not item then
    break
  end
  redis.call('XADD', staging, '0-*', 'data', item)
  redis.call(pop, list)
  items[#items + 1], bytes = item, bytes + #item
end
return { last + 1, goal, items }
