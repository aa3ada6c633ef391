-- Replaces a topic's settings in KEYS[1], if they are still ARGV[1], by ARGV[2]. ARGV[3] is 1 if these give it
-- partitions for the first time, which would hide the stream KEYS[2] and its delayed messages, KEYS[3]. Returns whether
-- they are in place.
local stored = redis.call('GET', KEYS[1]) or ''
if stored ~= ARGV[1] and stored ~= ARGV[2] then
  return 0
end
if stored ~= ARGV[2] and ARGV[3] == '1' and redis.call('EXISTS', KEYS[2], KEYS[3]) > 0 then
  return redis.error_reply('INVALID it is one stream already, which partitions would hide; use another name, or '
    .. 'delete the topic first')
end
redis.call('SET', KEYS[1], ARGV[2])
return 1
