-- Adds dead letters to KEYS[1], and applies their retention.
local dead, options = KEYS[1], cjson.decode(ARGV[1])
local found = redis.call('TYPE', dead).ok
if found ~= 'stream' and found ~= 'none' then
  return redis.error_reply('WRONGTYPE the key ' .. dead .. ' holds a ' .. found
    .. ', not a stream of dead letters; name another destination, or delete it')
end

append_once(dead, 2, function(id)
  return #redis.call('XRANGE', dead, id, id) > 0
end)
if options.max_len and redis.call('XLEN', dead) > options.max_len then
  redis.call('XTRIM', dead, 'MAXLEN', options.max_len)
end
if options.max_age then
  redis.call('XTRIM', dead, 'MINID', math.max(now() - options.max_age, 0))
end
