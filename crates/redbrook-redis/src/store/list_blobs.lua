-- Returns how a task stands, and the names of its blobs.
return check_task() or check_blobs() or { standing(), redis.call('HKEYS', blobs) }
