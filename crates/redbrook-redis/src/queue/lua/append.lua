-- Adds entries to `key`, each unless its marker shows that a call which was cut short has added it. The markers are
-- KEYS from `first_marker` on. For each, ARGV has its names and values, led by how many they are.
local function append_once(key, first_marker, is_still_there)
  local at = 2
  for index = first_marker, #KEYS do
    local last, id = at + ARGV[at], redis.call('GET', KEYS[index])
    if not (id and is_still_there(id)) then
      id = redis.call('XADD', key, '*', unpack(ARGV, at + 1, last))
    end
    -- Also after a repeat, since WAIT needs a write.
    redis.call('SET', KEYS[index], id, 'EX', 24 * 3600)
    at = last + 1
  end
end

