-- Gives the staged items after a number or, if there are none, stages the next ones of the list. Item N has the id 0-N.
-- KEYS: the list, the staging stream. ARGV: that number, most items, LPOP or RPOP or '' to stage none, the bytes at
-- which to stop, the size of the largest item to give whole, and how much to give of a larger one.
-- Returns the number of the first item, the number that the list's last one will get, the items' sizes, and the items.
local list, staging = KEYS[1], KEYS[2]
local after, limit, pop = ARGV[1], tonumber(ARGV[2]), ARGV[3]
local most_bytes, largest, excerpt = tonumber(ARGV[4]), tonumber(ARGV[5]), tonumber(ARGV[6])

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

local sizes, items, bytes = {}, {}, 0
local function has_room()
  return #items < limit and bytes < most_bytes
end
local function give(item)
  sizes[#sizes + 1], bytes = #item, bytes + #item
  items[#items + 1] = #item > largest and item:sub(1, excerpt) or item
end

-- One at a time, since a range can be limited only by count.
local first, seen = nil, '0-' .. after
while has_room() do
  local entry = redis.call('XRANGE', staging, '(' .. seen, '+', 'COUNT', 1)[1]
  if not entry then
    break
  end
  first, seen = first or tonumber(entry[1]:sub(3)), entry[1]
  give(entry[2][2])
end
if first then
  return { first, goal, sizes, items }
end

while pop ~= '' and has_room() do
  -- Added before it is popped, so that a command which is not permitted loses nothing.
  local item = redis.call('LINDEX', list, pop == 'LPOP' and 0 or -1)
  if not item then
    break
  end
  redis.call('XADD', staging, '0-*', 'data', item)
  redis.call(pop, list)
  give(item)
end
return { last + 1, goal, sizes, items }
