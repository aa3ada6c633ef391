-- Carries out verdicts. ARGV has the ids for which XACK is enough, and then for each other verdict a verb, a ticket, a
-- tally and a delay. Returns the tickets that were to be checked and are this consumer's, and those that were to wait
-- but have been trimmed away; or nothing, if the partition's lease is not the one that the verdicts were made under.
local me, mine, lost = options.consumer, {}, {}

if options.epoch then
  local owner = read_lease()
  if owner.name ~= me or owner.session ~= options.session or owner.epoch ~= options.epoch then
    return nil
  end
end
if options.plain_acks > 0 and main.group then
  redis.call('XACK', stream, group, unpack(ARGV, 2, 1 + options.plain_acks))
end

local groups = options.after_ack == 'delete_when_all_acked' and info('GROUPS', stream)
local first_due = soonest(waiting)

local function is_acked_by_all(id)
  for _, other in ipairs(groups) do
    if is_below(other['last-delivered-id'], id) or #redis.call('XPENDING', stream, other.name, id, id, 1) > 0 then
      return false
    end
  end
  return true
end

for at = 2 + options.plain_acks, #ARGV, 4 do
  local verb, ticket, tally, delay = unpack(ARGV, at, at + 3)
  local holder, lane, id = holder_of(ticket), locate(ticket)
  if not holder then
    redis.call('HDEL', tallies, ticket)
  elseif verb == 'ack' then
    acknowledge(ticket)
    if lane == main and (options.after_ack == 'delete' or (groups and is_acked_by_all(id))) then
      redis.call('XDEL', stream, id)
    end
  elseif holder == me and verb == 'check' then
    mine[#mine + 1] = ticket
  elseif holder == me and verb == 'hold' then
    redis.call('HSET', tallies, ticket, tally)
  elseif holder == me and #redis.call('XCLAIM', lane.key, group, waiting_room, 0, id, 'JUSTID') > 0 then
    redis.call('HSET', tallies, ticket, tally)
    -- The clock is rounded down, so one more millisecond keeps a delay whole.
    redis.call('ZADD', waiting, time + delay + math.min(delay, 1), ticket)
  elseif holder == me then
    lost[#lost + 1] = ticket
    acknowledge(ticket)
  end
end

if soonest(waiting) < first_due then
  ring()
end
return { mine, lost }
