-- Makes a lease run on. ARGV: token, milliseconds.
return check_task() or check_owner(ARGV[1]) or redis.call('HSET', head, 'expires', now() + ARGV[2])
