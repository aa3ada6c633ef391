-- Makes a piece of a delivery's edits to the hashes of one slot. The first piece is taken if the sender's marker there is
-- that of an earlier epoch, and each other one after the piece before it.
-- KEYS: the job's markers for the slot, and then a hash for each edit.
-- ARGV: sender, marker, how many edits came before, the marker to leave, milliseconds to live or ''. Then for each edit: 1 to
-- empty the hash first or 2 if it is only part of a row, the names and values to set, and the names to delete, each list led
-- by its length.
-- Returns the marker that is held now, and the numbers of the edits that its delivery could not make.
local markers = KEYS[1]
local sender, marker, before, after, ttl = unpack(ARGV, 1, 5)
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

local at, numbers = 6, { before ~= '0' and refused ~= '' and refused or nil }
for number = 1, #KEYS - 1 do
  local hash, set = KEYS[number + 1], at + 1
  local delete = set + ARGV[set] + 1
  local following = delete + ARGV[delete] + 1
  local found = redis.call('TYPE', hash).ok
  if found ~= 'hash' and found ~= 'none' then
    numbers[#numbers + 1] = before + number
  elseif not (ARGV[at] == '2' and ttl ~= '' and found == 'none') then
    -- Part of a row does not bring back a hash that has expired, where it would pass for the whole.
    if ARGV[at] == '1' then
      redis.call('UNLINK', hash)
    end
    if delete > set + 1 then
      redis.call('HSET', hash, unpack(ARGV, set + 1, delete - 1))
    end
    if following > delete + 1 then
      redis.call('HDEL', hash, unpack(ARGV, delete + 1, following - 1))
    end
    if ttl ~= '' then
      redis.call('PEXPIRE', hash, ttl)
    end
  end
  at = following
end
refused = table.concat(numbers, ' ')
redis.call('HSET', markers, sender, after, refused_field, refused)
return { after, refused }
