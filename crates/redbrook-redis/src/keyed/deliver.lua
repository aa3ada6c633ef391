-- Makes a piece of a delivery's edits to the hashes or the sorted sets of one slot. The first piece is taken if the sender's
-- marker there is that of an earlier epoch, and each other one after the piece before it.
-- KEYS: the job's markers for the slot, and then a key for each edit.
-- ARGV: sender, marker, how many edits came before, the marker to leave, milliseconds to live or '', 'hash' or 'zset'. Then
-- for each edit: 1 if nothing else is to stay in the key or 2 if it is only part of a row, the names and values to set or a
-- member and its score, and the names to delete, each list led by its length.
-- Returns the marker that is held now, and the numbers of the edits that its delivery could not make.
local MOST_OTHERS = 4000
local markers = KEYS[1]
local sender, marker, before, after, ttl, kind = unpack(ARGV, 1, 6)
local refused_field = sender .. ' refused'

local function epoch(of)
  return tonumber(of:match('^%d+'))
end

local held, refused = unpack(redis.call('HMGET', markers, sender, refused_field))
held, refused = held or '0-0', refused or ''
redis.call('HSET', markers, sender, held)
if not (before == '0' and epoch(held) < epoch(marker) or held == marker .. '/' .. before) then
  return { held, refused }
end

-- Gives a hash the names and values from `first` to `last`, and no others. Emptying it first would tell those who watch
-- the keyspace that the row was deleted.
local function replace(hash, first, last)
  redis.call('HSET', hash, unpack(ARGV, first, last))
  local others = redis.call('HLEN', hash) - (last - first + 1) / 2
  if others > MOST_OTHERS or ttl == '' and redis.call('PTTL', hash) >= 0 then
    redis.call('UNLINK', hash)
    redis.call('HSET', hash, unpack(ARGV, first, last))
  elseif others > 0 then
    local is_kept = {}
    for at = first, last, 2 do
      is_kept[ARGV[at]] = true
    end
    for _, name in ipairs(redis.call('HKEYS', hash)) do
      if not is_kept[name] then
        redis.call('HDEL', hash, name)
      end
    end
  end
end

local at, numbers = 7, { before ~= '0' and refused ~= '' and refused or nil }
for number = 1, #KEYS - 1 do
  local key, set = KEYS[number + 1], at + 1
  local delete = set + ARGV[set] + 1
  local following = delete + ARGV[delete] + 1
  local found, empties = redis.call('TYPE', key).ok, ARGV[at] == '1'
  if found ~= kind and found ~= 'none' then
    numbers[#numbers + 1] = before + number
  elseif not (ARGV[at] == '2' and ttl ~= '' and found == 'none') then
    -- Part of a row does not bring back a hash that has expired, where it would pass for the whole.
    if delete == set + 1 then
      if empties then
        redis.call('UNLINK', key)
      end
    elseif kind == 'zset' then
      redis.call('ZADD', key, ARGV[set + 2], ARGV[set + 1])
    elseif empties and found ~= 'none' then
      replace(key, set + 1, delete - 1)
    else
      redis.call('HSET', key, unpack(ARGV, set + 1, delete - 1))
    end
    if following > delete + 1 then
      redis.call(kind == 'zset' and 'ZREM' or 'HDEL', key, unpack(ARGV, delete + 1, following - 1))
    end
    if ttl ~= '' then
      redis.call('PEXPIRE', key, ttl)
    end
  end
  at = following
end
refused = table.concat(numbers, ' ')
redis.call('HSET', markers, sender, after, refused_field, refused)
return { after, refused }
