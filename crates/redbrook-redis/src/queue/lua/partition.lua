-- The start of every script on one stream of a topic. Its first KEYS are these, and ARGV[1] is its options, as JSON.
local stream, bell, delayed, schedule = unpack(KEYS, 1, 4)
local options = cjson.decode(ARGV[1])
local time = now()

local function wrong_type(first, kinds)
  for offset, wanted in ipairs(kinds) do
    local key = KEYS[first + offset - 1]
    local found = redis.call('TYPE', key).ok
    if found ~= wanted and found ~= 'none' then
      return redis.error_reply('WRONGTYPE the key ' .. key .. ' holds a ' .. found .. ', not a ' .. wanted
        .. '; check its name, or delete it')
    end
  end
end

local refusal = wrong_type(1, { 'stream', 'stream', 'stream', 'zset' })
if refusal then
  return refusal
end

local function as_table(flat)
  local fields = {}
  for at = 1, #flat, 2 do
    fields[flat[at]] = flat[at + 1]
  end
  return fields
end

-- What XINFO lists, as tables. A stream that does not exist has nothing.
local function info(what, key, ...)
  local items = redis.call('EXISTS', key) == 1 and redis.call('XINFO', what, key, ...) or {}
  for index, flat in ipairs(items) do
    items[index] = as_table(flat)
  end
  return items
end

-- Ids have more digits than Lua's numbers, so they are padded and compared as text.
local function sortable(id)
  local millis, sequence = id:match('(%d+)-(%d+)')
  return ('0'):rep(20 - #millis) .. millis .. '-' .. ('0'):rep(20 - #sequence) .. sequence
end

local function is_below(id, other)
  return sortable(id) < sortable(other)
end

local HIGHEST = '18446744073709551615-18446744073709551615'

local function has_entry_after(key, id)
  return id ~= HIGHEST and #redis.call('XRANGE', key, '(' .. id, '+', 'COUNT', 1) > 0
end

-- How many entries the stream has lost in all, if it has none left up to `id`, and can get none there either.
local function removed_if_none_is_left_up_to(id)
  local about = as_table(redis.call('XINFO', 'STREAM', stream))
  local first = about['first-entry']
  if first and is_below(id, first[1]) or not first and not is_below(about['last-generated-id'], id) then
    return about['entries-added'] - about.length
  end
end

-- Wakes the consumers that wait, for something other than a new entry.
local function ring()
  redis.call('XADD', bell, 'MAXLEN', 1, '*', 'ring', '')
end

-- The lowest score of a sorted set.
local function soonest(key)
  return tonumber(redis.call('ZRANGE', key, 0, 0, 'WITHSCORES')[2]) or math.huge
end

-- Moves some of the delayed messages that are due into the stream.
local function promote()
  local bytes = 0
  for _, member in ipairs(redis.call('ZRANGE', schedule, '-inf', time, 'BYSCORE', 'LIMIT', 0, 1000)) do
    local id = member:gsub('0*(%d+)', '%1')
    local entry = redis.call('XRANGE', delayed, id, id)[1]
    if entry then
      redis.call('XADD', stream, '*', unpack(entry[2]))
      redis.call('XDEL', delayed, id)
      for _, part in ipairs(entry[2]) do
        bytes = bytes + #part
      end
    end
    redis.call('ZREM', schedule, member)
    if bytes >= 2 ^ 22 then
      return
    end
  end
end

