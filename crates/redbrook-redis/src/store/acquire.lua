-- Takes a task unless another's lease is running, and returns whether it did. ARGV: token, milliseconds.
local problem = check_task()
if problem then
  return problem
end
if is_leased() and check_owner(ARGV[1]) then
  return 0
end
redis.call('HSET', head, 'owner', ARGV[1], 'expires', now() + ARGV[2])
return 1
