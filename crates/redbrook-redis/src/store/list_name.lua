-- Adds a name to the set of those that have a manifest, or removes it. KEYS: the set. ARGV: the name, whether to add.
redis.call(ARGV[2] == '1' and 'SADD' or 'SREM', KEYS[1], ARGV[1])
