-- What every registry script shares. Each change to an instance gives it a new version, by which views catch up.
-- Versions follow the clock, so they do not repeat after a loss of data, and their sum lets a view check itself.
local descriptions, states, deadlines, versions, removed, head = unpack(KEYS)
local channel = table.remove(ARGV, 1)
local CHECKSUM_MODULUS, TOMBSTONES, SWEEP_LIMIT, EMPTY_KEPT_MS = 2 ^ 48, 1000, 1000, 3600000
local QUIET_MICROS, NOTE_EVERY_MICROS, RETRY_MICROS, RECOVERY_MICROS = 1.5e6, 0.2e6, 3e6, 5e6
local now = now_micros()

local stored = redis.call('HMGET', head, 'format', 'version', 'checksum', 'count', 'forgotten', 'called_at', 'gap',
  'gap_ended_at')
if stored[1] and stored[1] ~= '1' then
  return redis.error_reply('DAMAGED ' .. head .. ' has format ' .. stored[1] .. ', and this build knows 1; upgrade it')
end
local version, checksum = tonumber(stored[2]) or 0, tonumber(stored[3]) or 0
local count, forgotten = tonumber(stored[4]) or 0, tonumber(stored[5]) or 0
local changed, is_news = false, false

-- After an outage every heartbeat is overdue through no fault of its sender. All that a server can know of an outage is
-- a gap between calls, so after any gap the heartbeats get some time to arrive. `gap` is 0 once that has passed.
local since_call = count > 0 and math.abs(now - (tonumber(stored[6]) or 0)) or 0
local gap_ended_at = tonumber(stored[8]) or 0
local gap = count > 0 and now < gap_ended_at + RECOVERY_MICROS and tonumber(stored[7]) or 0
if since_call > QUIET_MICROS then
  gap, gap_ended_at = math.max(gap, since_call), now
end

local function state_of(id)
  local state = redis.call('HGET', states, id)
  return state and cjson.decode(state)
end

local function next_version(id)
  local old = redis.call('ZSCORE', versions, id)
  if old then
    checksum, count = (checksum - old) % CHECKSUM_MODULUS, count - 1
  end
  version, changed = math.max(version + 1, now), true
  return version
end

-- A change of load alone is `quiet`: views find it at their next poll.
local function save(id, state, quiet)
  redis.call('ZADD', versions, next_version(id), id)
  redis.call('HSET', states, id, cjson.encode(state))
  redis.call('ZREM', removed, id)
  checksum, count, is_news = (checksum + version) % CHECKSUM_MODULUS, count + 1, is_news or not quiet
end

local function extend(id, state)
  redis.call('ZADD', deadlines, state.ttl_ms and now + state.ttl_ms * 1000 or '+inf', id)
end

local function remove(id)
  redis.call('ZADD', removed, next_version(id), id)
  redis.call('ZREM', versions, id)
  redis.call('ZREM', deadlines, id)
  redis.call('HDEL', descriptions, id)
  redis.call('HDEL', states, id)
  if redis.call('ZCARD', removed) > TOMBSTONES then
    forgotten = tonumber(redis.call('ZPOPMIN', removed)[2])
  end
  is_news = true
end

-- An overdue instance is marked silent, and removed if it becomes overdue again. Returns whether more may be due, and
-- whether any was spared because an outage of `excuse` microseconds could have held its heartbeat up.
local function sweep(due_by, excuse)
  local due, has_spared = redis.call('ZRANGE', deadlines, '-inf', due_by, 'BYSCORE', 'LIMIT', 0, SWEEP_LIMIT), false
  for _, id in ipairs(due) do
    local state = state_of(id)
    local ttl = state.ttl_ms * 1000
    local second_deadline = redis.call('ZSCORE', deadlines, id) + ttl
    if not state.silent and excuse > 0 and ttl / 3 + excuse + RETRY_MICROS > ttl then
      has_spared = true
    elseif state.silent or second_deadline <= now then
      remove(id)
    else
      state.silent = true
      save(id, state)
      redis.call('ZADD', deadlines, second_deadline, id)
    end
  end
  return #due == SWEEP_LIMIT and not has_spared, has_spared
end

local function finish(reply)
  if changed or since_call > NOTE_EVERY_MICROS then
    redis.call('HSET', head, 'format', 1, 'version', version, 'checksum', checksum, 'count', count, 'forgotten', forgotten,
      'called_at', now, 'gap', gap, 'gap_ended_at', gap_ended_at)
  end
  if changed then
    for _, key in ipairs({ head, removed }) do
      if count == 0 then redis.call('PEXPIRE', key, EMPTY_KEPT_MS) else redis.call('PERSIST', key) end
    end
  end
  if is_news then announce(channel) end
  return reply
end

-- Eviction or a stray DEL can take one key and leave the others. Then keep the instances that are still whole.
-- This also checks each key's type before the first write.
redis.call('ZCARD', removed)
local described, stated = redis.call('HLEN', descriptions), redis.call('HLEN', states)
local timed, versioned = redis.call('ZCARD', deadlines), redis.call('ZCARD', versions)
if described ~= count or stated ~= count or timed ~= count or versioned ~= count then
  local whole = {}
  for _, id in ipairs(redis.call('HKEYS', descriptions)) do
    whole[id] = state_of(id)
  end
  redis.call('DEL', states, deadlines, versions)
  checksum, count, changed = 0, 0, true
  for id, state in pairs(whole) do
    if state then
      save(id, state)
      extend(id, state)
    else
      redis.call('HDEL', descriptions, id)
    end
  end
end

