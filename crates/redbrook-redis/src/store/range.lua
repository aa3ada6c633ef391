-- Returns entries of one of a task's streams. KEYS[5]: that stream. ARGV: the first id, the most.
return check_task() or redis.call('XRANGE', KEYS[5], ARGV[1], '+', 'COUNT', ARGV[2])
