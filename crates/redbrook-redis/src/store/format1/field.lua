-- Returns one field of a step's state, or nil. KEYS[5]: the step's hash. ARGV: the step, the field.
return check_task() or check_state(KEYS[5], ARGV[1]) or redis.call('HGET', KEYS[5], ARGV[2])
