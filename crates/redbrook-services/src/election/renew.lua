return secret == ARGV[1] and redis.call('PEXPIRE', lease, ARGV[2]) or 0
