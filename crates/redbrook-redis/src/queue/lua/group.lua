-- The start of every script on one group in one stream, which follows partition.lua.
local replays, tallies, waiting, members, lease = unpack(KEYS, 5, 9)
local group, waiting_room = options.group, options.waiting_room

refusal = wrong_type(5, { 'stream', 'hash', 'zset', 'hash', 'string' })
if refusal then
  return refusal
end

-- A group reads two lanes: the stream, and its own replays. A ticket is an entry's id, behind its lane's mark.
local main, replay = { key = stream, mark = '' }, { key = replays, mark = '+' }

-- The lanes in which the group exists, each with what XINFO says of it there.
local function find_lanes()
  local found = {}
  for _, lane in ipairs({ main, replay }) do
    lane.group = nil
    for _, candidate in ipairs(info('GROUPS', lane.key)) do
      if candidate.name == group then
        lane.group, found[#found + 1] = candidate, lane
      end
    end
  end
  return found
end

local lanes = find_lanes()

local function locate(ticket)
  if ticket:sub(1, 1) == replay.mark then
    return replay, ticket:sub(2)
  end
  return main, ticket
end

-- The consumer under which an entry is pending.
local function holder_of(ticket)
  local lane, id = locate(ticket)
  local pending = lane.group and redis.call('XPENDING', lane.key, group, id, id, 1)[1]
  return pending and pending[2]
end

-- Clears all that the group has on an entry.
local function acknowledge(ticket)
  local lane, id = locate(ticket)
  redis.call('XACK', lane.key, group, id)
  redis.call('HDEL', tallies, ticket)
  redis.call('ZREM', waiting, ticket)
  if lane == replay then
    redis.call('XDEL', replays, id)
  end
end

-- Makes the group at `start`, with nothing left of an earlier one but the replays that it had not handled.
local function make_group(start)
  redis.call('XGROUP', 'CREATE', stream, group, start, 'MKSTREAM')
  redis.call('DEL', tallies, waiting, members, lease)
  if replay.group then
    redis.call('XGROUP', 'DESTROY', replays, group)
    redis.call('XGROUP', 'CREATE', replays, group, 0)
  end
  lanes = find_lanes()

  -- The server begins to count a group's reads only at the first, and skipped.lua needs the count before that.
  local delivered = main.group['last-delivered-id']
  local behind = start == '$' and as_table(redis.call('XINFO', 'STREAM', stream))['entries-added']
    or removed_if_none_is_left_up_to(delivered)
  if behind then
    redis.call('XGROUP', 'SETID', stream, group, delivered, 'ENTRIESREAD', ('%d'):format(behind))
  end
end

-- What Redbrook's consumers have said of themselves, by name. Other programs' consumers are not among them.
local function read_roster()
  local roster, flat = {}, redis.call('HGETALL', members)
  for at = 1, #flat, 2 do
    roster[flat[at]] = cjson.decode(flat[at + 1])
  end
  return roster
end

local function is_alive(member)
  return member ~= nil and member.expires > time
end

local function enrol(name, member)
  redis.call('HSET', members, name, cjson.encode(member))
end

-- The lease reads 'SESSION EPOCH NAME'.
local function read_lease()
  local session, epoch, name = (redis.call('GET', lease) or ''):match('^(%d+) (%d+) (.*)$')
  return { session = session, epoch = tonumber(epoch), name = name }
end

