-- The start of the scripts by which a consumer shows that it is alive, which follows group.lua. It leaves `status`
-- for the reply.
local me = options.consumer

if not main.group then
  -- A stream that was made again can have lower ids than the one in which the group started.
  local newest = redis.call('XREVRANGE', stream, '+', '-', 'COUNT', 1)[1]
  make_group(newest and not is_below(newest[1], options.origin) and options.origin or 0)
end

local roster = read_roster()
local earlier = roster[me]
local mine = earlier and earlier.session == options.session and earlier or { session = options.session }

if options.joining then
  for name, member in pairs(roster) do
    if name ~= me and is_alive(member) and member.ordered ~= options.ordered then
      return redis.error_reply('INVALID its consumer ' .. name .. (member.ordered and ' keeps' or ' does not keep')
        .. ' order, and all must agree; stop the old consumers before you start the new ones')
    end
  end
elseif is_alive(earlier) and tonumber(earlier.session) > tonumber(options.session) then
  return redis.error_reply('FENCED another consumer has joined under the name ' .. me .. '; give each its own')
end

-- What kept this consumer from the server may have kept the others too, so it lets them speak before it claims.
if not options.joining and not is_alive(earlier) then
  mine.wary_until = time + math.min(options.claim_after / 2, 5000)
end
mine.expires, mine.claim_after, mine.ordered = time + options.claim_after, options.claim_after, options.ordered
roster[me] = mine
enrol(me, mine)
redis.call('XGROUP', 'CREATECONSUMER', stream, group, me)

-- Partitions are dealt out in the order of joining, on which the streams agree without a word between them.
local function is_dealt_to_me()
  local count, seniors = 0, 0
  for name, member in pairs(roster) do
    if is_alive(member) then
      count = count + 1
      if member.session < mine.session or (member.session == mine.session and name < me) then
        seniors = seniors + 1
      end
    end
  end
  return options.partition % count == seniors
end

local status = { stop = mine.stop, dealt = options.ordered and is_dealt_to_me() }
local owner = read_lease()
status.owns = owner.name == me and owner.session == mine.session and owner.epoch == options.epoch

