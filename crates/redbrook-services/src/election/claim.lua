-- Returns the token, or nil and how long the other's lease has left. A repeat gets the same token.
local my_secret, lease_ms, me = ARGV[1], ARGV[2], ARGV[3]
if secret and secret ~= my_secret then
  return { false, redis.call('PTTL', lease) }
end
if not secret then
  -- A count alone would start again, or repeat, after a loss of data or a failover. The clock goes on.
  token = math.max((tonumber(redis.call('GET', last_token)) or 0) + 1, now_micros())
  redis.call('SET', last_token, token)
  redis.call('HSET', lease, 'format', 1, 'secret', my_secret, 'candidate', me, 'token', token)
  announce(channel)
end
redis.call('PEXPIRE', lease, lease_ms)
return { token, 0 }
