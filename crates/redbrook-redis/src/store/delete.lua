-- Removes a task. KEYS: all that it can have.
-- A write for WAIT, should nothing be left to remove.
redis.call('SET', KEYS[1], '')
redis.call('UNLINK', unpack(KEYS))
