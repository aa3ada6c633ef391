-- Counts the entries that were trimmed away before the group had read them, which XREADGROUP passes over in silence.
-- They count as read from then on, so each is reported once.
local length = redis.call('XLEN', stream)
for _, group in ipairs(info('GROUPS', stream)) do
  local read, delivered = group['entries-read'], group['last-delivered-id']
  if group.name == options.group and read then
    -- With a lag below the length, the stream still has an entry that the group has read.
    local removed = (group.lag or length) >= length and removed_if_none_is_left_up_to(delivered) or 0
    -- Also when nothing was skipped: before Redis 7.4, only this brings the count to replicas and to the disk.
    redis.call('XGROUP', 'SETID', stream, group.name, delivered, 'ENTRIESREAD', ('%d'):format(math.max(read, removed)))
    return math.max(removed - read, 0)
  end
end
return 0
