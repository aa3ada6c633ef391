local lease, last_token = unpack(KEYS)
local channel = table.remove(ARGV, 1)
local held = redis.call('HMGET', lease, 'format', 'secret', 'candidate', 'token')
if held[1] and held[1] ~= '1' then
  return redis.error_reply('DAMAGED ' .. lease .. ' has format ' .. held[1] .. ', and this build knows 1; upgrade it')
end
local secret, candidate, token = held[2], held[3], tonumber(held[4])

