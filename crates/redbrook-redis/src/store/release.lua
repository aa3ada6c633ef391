-- Gives a task up, unless another has it already. ARGV: token.
return check_task() or (check_owner(ARGV[1]) and 0) or redis.call('HDEL', head, 'owner', 'expires')
