-- A user without the right to publish must not leave a change half made. Watchers also poll.
local function announce(channel)
  redis.pcall('SPUBLISH', channel, '')
end

