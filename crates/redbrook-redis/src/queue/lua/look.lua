-- Takes what XREADGROUP on the stream would not bring: the consumer's backlog, dead consumers' entries, due retries
-- and replays. In an ordered group it reads the new entries too, since only here can the lease be checked.
-- ARGV has the tickets that the consumer knows it holds, if it asks for its backlog. Returns the status, the tickets
-- of entries that have been trimmed away, and each entry taken with its lane's mark and its tally.
local taken, lost, bytes = {}, {}, 0

local function room()
  return (bytes < options.most_bytes and #lost < 1000) and options.limit - #taken or 0
end

local function keep(lane, tally, entry)
  taken[#taken + 1] = { lane.mark, tally, entry }
  for _, part in ipairs(entry[2]) do
    bytes = bytes + #part
  end
end

-- A tally reads 'SUSPICION ATTEMPT CAUSE'.
local function claim(ticket, is_abandoned)
  local lane, id = locate(ticket)
  local entry = redis.call('XRANGE', lane.key, id, id)[1]
  if not entry then
    lost[#lost + 1] = ticket
    return acknowledge(ticket)
  end
  local tally = redis.call('HGET', tallies, ticket)
  if is_abandoned then
    tally = (tally or '0 1 '):gsub('^0', '1')
    redis.call('HSET', tallies, ticket, tally)
  end
  redis.call('XCLAIM', lane.key, group, me, 0, id, 'JUSTID')
  redis.call('ZREM', waiting, ticket)
  keep(lane, tally, entry)
end

-- The owner of an ordered partition takes everybody's. Returns whether none is left.
local function take_backlog()
  local held = {}
  for at = 2, #ARGV do
    held[ARGV[at]] = true
  end
  for _, lane in ipairs(lanes) do
    local count, whose = #ARGV + options.limit, options.ordered and {} or { me }
    for _, pending in ipairs(redis.call('XPENDING', lane.key, group, '-', '+', count, unpack(whose))) do
      local ticket, holder = lane.mark .. pending[1], pending[2]
      if room() == 0 then
        return false
      elseif not held[ticket] then
        claim(ticket, holder ~= waiting_room and (holder ~= me or options.backlog == 'inherited'))
      end
    end
  end
  -- Lost entries may have filled the page.
  return #lost == 0
end

-- How long an entry must have been idle under a consumer. A living one renews all that it knows of.
local function patience_with(name)
  local member = roster[name]
  return not member and options.claim_after or is_alive(member) and 2 * member.claim_after or 0
end

local function take_from(lane, name)
  local idle = name == waiting_room and 0 or patience_with(name)
  -- An entry that has been removed cannot be renewed, so its holder vouches for it instead.
  local holds_removed = is_alive(roster[name]) and (roster[name].holds_removed_until or 0) > time
  for _, pending in ipairs(redis.call('XPENDING', lane.key, group, 'IDLE', idle, '-', '+', room(), name)) do
    if room() > 0 and not (holds_removed and #redis.call('XRANGE', lane.key, pending[1], pending[1]) == 0) then
      claim(lane.mark .. pending[1], name ~= waiting_room)
    end
  end
end

-- Claims from the dead, and removes them once they hold nothing.
local function tidy(may_claim)
  local holds, has_due_times = {}, redis.call('EXISTS', waiting) == 1
  for _, lane in ipairs(lanes) do
    for _, consumer in ipairs(info('CONSUMERS', lane.key, group)) do
      local name, member = consumer.name, roster[consumer.name]
      if consumer.pending > 0 then
        holds[name] = true
        if may_claim and room() > 0 and not (name == waiting_room and has_due_times) then
          take_from(lane, name)
        end
      elseif not is_alive(member) and (member or name == waiting_room or consumer.idle >= options.claim_after) then
        redis.call('XGROUP', 'DELCONSUMER', lane.key, group, name)
      end
    end
  end
  for name, member in pairs(roster) do
    if not is_alive(member) and not holds[name] then
      redis.call('HDEL', members, name)
    end
  end
end

-- Whether an entry is pending that nobody renews, as when a failover has undone its acknowledgement.
local function has_strays()
  for _, lane in ipairs(lanes) do
    if #redis.call('XPENDING', lane.key, group, 'IDLE', patience_with(me), '-', '+', 1) > 0 then
      return true
    end
  end
  return false
end

local function take_retries()
  for _, ticket in ipairs(redis.call('ZRANGE', waiting, '-inf', time, 'BYSCORE', 'LIMIT', 0, room())) do
    local holder = holder_of(ticket)
    if holder ~= waiting_room then
      redis.call('ZREM', waiting, ticket)
      if not holder then
        redis.call('HDEL', tallies, ticket)
      end
    elseif room() > 0 then
      claim(ticket, false)
    end
  end
end

local function take_unread(lane)
  local reply = lane.group and room() > 0
    and redis.call('XREADGROUP', 'GROUP', group, me, 'COUNT', room(), 'STREAMS', lane.key, '>')
  for _, entry in ipairs(reply and reply[1][2] or {}) do
    keep(lane, false, entry)
    lane.group['last-delivered-id'] = entry[1]
  end
end

promote()
local due = soonest(schedule)
if options.ordered then
  local holder = roster[owner.name or '']
  local is_free = owner.name == me or not is_alive(holder) or holder.session ~= owner.session
  if not status.owns and status.dealt and is_free then
    redis.call('SET', lease, ('%s %d %s'):format(mine.session, options.next_epoch, me))
    status.gained = true
  elseif status.owns and status.dealt and room() > 0 then
    if main.group['last-delivered-id'] ~= options.delivered then
      -- The group is not where the owner left it, so entries are pending that the owner has not seen.
      status.backlog = true
    elseif options.backlog then
      status.backlog = not take_backlog()
    else
      status.backlog = has_strays()
    end
    if not status.backlog then
      take_unread(replay)
      take_unread(main)
    end
  end
  tidy(false)
else
  status.backlog = options.backlog and not take_backlog()
  if not status.backlog then
    take_retries()
    tidy(time >= (mine.wary_until or 0))
    take_unread(replay)
  end
  due = math.min(due, soonest(waiting))
end

status.delivered = main.group['last-delivered-id']
status.unread = has_entry_after(stream, status.delivered)
status.rung = (redis.call('XREVRANGE', bell, '+', '-', 'COUNT', 1)[1] or { '0-0' })[1]
local is_urgent = (room() == 0 and options.limit > 0) or status.backlog or status.gained
status.look_in = is_urgent and 0 or math.max(0, math.min(math.ceil(due - time), options.look_every))
return { cjson.encode(status), lost, taken }
