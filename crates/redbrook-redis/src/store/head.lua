-- Returns how a task stands.
return check_task() or {
  redis.call('HGET', head, 'epoch'),
  redis.call('HGET', head, 'progress') or '',
  is_leased() and 1 or 0,
  redis.call('XLEN', outbox),
  redis.call('XLEN', inbox),
  redis.call('XLEN', dead),
}
