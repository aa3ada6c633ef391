-- The server's clock, in microseconds. Lua's floats hold it exactly, and `redis.call` passes on every digit, but `..`
-- and `tostring` keep only 14.
local function now_micros()
  local time = redis.call('TIME')
  return time[1] * 1e6 + time[2]
end
