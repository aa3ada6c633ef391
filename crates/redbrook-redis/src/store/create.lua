-- Makes a task, unless it exists. Its streams are made empty, so that a missing one always means damage.
if redis.call('EXISTS', head, outbox, inbox, dead) == 0 then
  redis.call('HSET', head, 'format', FORMAT, 'epoch', 0)
  for index = 2, 4 do
    redis.call('XADD', KEYS[index], 'MAXLEN', 0, '0-1', '', '')
  end
end
return check_task() or touch()
