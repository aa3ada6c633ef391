-- Whether the group has nothing unread or pending, and no delayed message is due.
if soonest(schedule) <= time or (not main.group and redis.call('XLEN', stream) > 0) then
  return 0
end
for _, lane in ipairs(lanes) do
  if lane.group.pending > 0 or has_entry_after(lane.key, lane.group['last-delivered-id']) then
    return 0
  end
end
return 1
