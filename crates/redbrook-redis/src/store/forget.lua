-- Removes the outbox entries below an id. ARGV: token, id.
return check_task() or check_owner(ARGV[1]) or redis.call('XTRIM', outbox, 'MINID', ARGV[2])
