-- Describes the group as JSON, and lists its consumers. Where it does not exist, it has read nothing.
local delivered = main.group and main.group['last-delivered-id'] or '0-0'

-- Nothing, where only counting can tell. The server's own figure takes no account of trimming.
local function lag()
  if not has_entry_after(stream, delivered) then
    return 0
  elseif is_below(delivered, redis.call('XRANGE', stream, '-', '+', 'COUNT', 1)[1][1]) then
    return redis.call('XLEN', stream)
  end
  return main.group.lag or nil
end

local stats = { delivered = delivered, lag = lag(), pending = 0, replays = 0 }
local roster, consumers = read_roster(), {}
for _, lane in ipairs(lanes) do
  stats.pending = stats.pending + lane.group.pending
  for _, consumer in ipairs(info('CONSUMERS', lane.key, group)) do
    local member = roster[consumer.name]
    -- Redbrook's consumers wait in XREAD, which the server does not count as a sign of life.
    local idle = is_alive(member) and time - (member.expires - member.claim_after) or consumer.idle
    consumers[#consumers + 1] = { consumer.name, consumer.pending, idle, is_alive(member) and 1 or 0 }
  end
end
if replay.group then
  stats.replays = math.max(redis.call('XLEN', replays) - replay.group.pending, 0)
end
stats.waiting = redis.call('ZCARD', waiting)
return { cjson.encode(stats), consumers }
