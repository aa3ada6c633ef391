-- Deletes the group, and makes it again if there is a start.
if main.group then
  redis.call('XGROUP', 'DESTROY', stream, group)
end
if options.start then
  make_group(options.start)
else
  redis.call('DEL', replays, tallies, waiting, members, lease)
end
