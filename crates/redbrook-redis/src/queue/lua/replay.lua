-- Adds dead letters to the group's replays.
if not main.group then
  return redis.error_reply('INVALID the group does not exist, so nobody would get the replays; start one of its '
    .. 'consumers first')
end
if not replay.group then
  redis.call('XGROUP', 'CREATE', replays, group, 0, 'MKSTREAM')
end
-- A replay that is gone has been handled.
append_once(replays, 10, function()
  return true
end)
ring()
