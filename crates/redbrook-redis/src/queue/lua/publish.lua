-- Adds messages. For each, ARGV has when it is due or 0, the place of its dedupe key among KEYS or 0, and its names
-- and values, led by how many they are. Returns each one's id, with '=' in front where it is an earlier message's.

local function add(due, ...)
  -- It must not overtake those that fell due before it.
  if due == 0 or (due <= time and soonest(schedule) > due) then
    return redis.call('XADD', stream, '*', ...)
  end
  local id = redis.call('XADD', delayed, '*', ...)
  if due < soonest(schedule) then
    ring()
  end
  redis.call('ZADD', schedule, due, sortable(id))
  return 'delayed-' .. id
end

promote()
local ids, at = {}, 2
while ARGV[at] do
  local due, dedupe, last = tonumber(ARGV[at]), KEYS[tonumber(ARGV[at + 1])], at + 2 + ARGV[at + 2]
  local earlier = dedupe and redis.call('GET', dedupe)
  if earlier then
    -- WAIT needs a write, since the earlier one may not have reached the replicas.
    redis.call('SET', dedupe, earlier, 'KEEPTTL')
    ids[#ids + 1] = '=' .. earlier
  else
    ids[#ids + 1] = add(due, unpack(ARGV, at + 3, last))
    if dedupe then
      redis.call('SET', dedupe, ids[#ids], 'PX', options.dedupe_for)
    end
  end
  at = last + 1
end
retain(options.retention)
return ids
