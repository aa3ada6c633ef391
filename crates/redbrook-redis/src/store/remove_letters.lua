-- Removes dead letters, and returns how many were there. ARGV: their ids.
return check_task() or touch() or redis.call('XDEL', dead, unpack(ARGV))
