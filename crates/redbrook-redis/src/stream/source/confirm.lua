-- Moves a job's consumer group, which only shows its lag. KEYS: the stream. ARGV: group, id, entries read or -1.
if redis.call('TYPE', KEYS[1]).ok ~= 'stream' then
  return
end
local reply = redis.pcall('XGROUP', 'SETID', KEYS[1], ARGV[1], ARGV[2], 'ENTRIESREAD', ARGV[3])
if reply.err and reply.err:find('^NOGROUP') then
  return redis.call('XGROUP', 'CREATE', KEYS[1], ARGV[1], ARGV[2], 'ENTRIESREAD', ARGV[3])
end
return reply
