-- Appends a batch to a task's inbox. Returns 'taken', 'full', or the marker held if it is not the previous one.
-- Without a payload it only looks, and returns 'room' in place of 'taken'.
local producer, previous, marker, digest, room, payload = unpack(ARGV)
local problem = check_task()
if problem then
  return problem
end
local held = redis.call('HGET', head, 'marker:' .. producer) or '0-0'
if held ~= previous then
  touch()
  return held
end
if (tonumber(redis.call('HGET', head, 'waiting:' .. producer)) or 0) >= tonumber(room) then
  return 'full'
elseif not payload then
  return 'room'
end
-- The counter orders the batches. A failover can roll it back; the digest then keeps two batches' ids apart.
local id = string.format('%d-%s', redis.call('HINCRBY', head, 'posted', 1), digest)
redis.call('XADD', inbox, id, 'producer', producer, 'previous', previous, 'marker', marker, 'payload', payload)
redis.call('HSET', head, 'marker:' .. producer, marker)
redis.call('HINCRBY', head, 'waiting:' .. producer, #payload)
return 'taken'
