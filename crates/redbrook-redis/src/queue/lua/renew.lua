-- Renews the tickets in ARGV, applies the topic's retention, and gives up the lease if told to. Returns the status,
-- and the tickets that are no longer this consumer's.
local taken = {}
for at = 2, #ARGV do
  local ticket = ARGV[at]
  local holder, lane, id = holder_of(ticket), locate(ticket)
  if holder ~= me then
    taken[#taken + 1] = ticket
    if not holder then
      redis.call('HDEL', tallies, ticket)
    end
  elseif #redis.call('XRANGE', lane.key, id, id) > 0 then
    -- XCLAIM would drop an entry that has been trimmed, and nobody would learn that it was lost.
    redis.call('XCLAIM', lane.key, group, me, 0, id, 'JUSTID')
  else
    mine.holds_removed_until = time + 2 * options.claim_after
    enrol(me, mine)
  end
end

-- A lease that the consumer has given up for lost is still in the others' way.
if owner.name == me and (options.hand_over or not status.owns) then
  redis.call('DEL', lease)
  status.owns = false
  ring()
end

retain(options.retention)
-- Jobs move their groups without acknowledging, and groups get deleted.
local finished = options.after_ack == 'delete_when_all_acked' and slowest_group()
if finished then
  trim_to(finished, MOST_TRIMMED)
end
return { cjson.encode(status), taken }
