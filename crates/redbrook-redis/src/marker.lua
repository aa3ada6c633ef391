-- The start of a delivery to one key. KEYS: that key, the job's markers for it.
-- ARGV: two options, the records up to `records_end`, and then the sender, its previous marker and its new one.
local target, markers = KEYS[1], KEYS[2]
local records_end = #ARGV - 3
local sender, previous, marker = unpack(ARGV, records_end + 1)

-- Calls `write` if the marker held for the sender is the previous one. Returns the marker that was held.
local function deliver(kind, write)
  for index, wanted in ipairs({ kind, 'hash' }) do
    local found = redis.call('TYPE', KEYS[index]).ok
    if found ~= wanted and found ~= 'none' then
      return redis.error_reply('WRONGTYPE ' .. KEYS[index] .. ' holds a ' .. found .. ', not a ' .. wanted)
    end
  end

  -- Writing the marker back gives WAIT a write after a repeat, and fails before any entry if it is not permitted.
  local held = redis.call('HGET', markers, sender) or '0-0'
  redis.call('HSET', markers, sender, held)
  if held == previous then
    write()
    redis.call('HSET', markers, sender, marker)
  end
  return held
end

