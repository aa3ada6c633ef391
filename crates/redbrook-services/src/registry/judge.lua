-- Sets a health check's failure, or without one clears it. A verdict on an earlier registration is ignored.
local id, since, failure = ARGV[1], ARGV[2], ARGV[3]
local state = state_of(id)
if state and state.since == since and state.failure ~= failure then
  state.failure = failure
  save(id, state)
end
return finish(0)
