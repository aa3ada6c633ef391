return secret and { candidate, token, redis.call('PTTL', lease) }
