-- A write that changes no marker, for WAIT to follow. KEYS: a job's markers. ARGV: a sender.
redis.call('HSET', KEYS[1], ARGV[1], redis.call('HGET', KEYS[1], ARGV[1]) or '0-0')
