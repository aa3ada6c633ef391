-- The start of every script on one task. A script that has no use for the blobs is given only the first four KEYS,
-- which always exist: while a slot migrates, a call that names a missing key has to wait.
local head, outbox, inbox, dead, blobs = unpack(KEYS, 1, 5)
local FORMAT = 2

local function damaged(problem)
  return redis.error_reply('DAMAGED ' .. problem .. ': it was deleted, evicted or overwritten, or the server lost data'
    .. '; restore the server from a backup, or start the job again with --reset')
end

local function type_of(key)
  return redis.call('TYPE', key).ok
end

-- Each of these returns an error reply, or nothing if all is well.

local function check_task()
  for index = 1, 4 do
    local wanted, found = index == 1 and 'hash' or 'stream', type_of(KEYS[index])
    if found ~= wanted then
      return damaged('the key ' .. KEYS[index] .. (found == 'none' and ' is missing' or ' holds a ' .. found))
    end
  end
  local format = redis.call('HGET', head, 'format')
  -- Older formats have these four keys too, and their migration reads them.
  if (tonumber(format) or math.huge) > FORMAT then
    return redis.error_reply('DAMAGED the key ' .. head .. ' has format ' .. (format or 'none') .. ', not '
      .. FORMAT .. '; use the version of Redbrook that wrote it, or start the job again with --reset')
  end
end

local function check_owner(token)
  if redis.call('HGET', head, 'owner') ~= token then
    return redis.error_reply('FENCED ' .. head .. ' no longer names this worker as the owner of the task')
  end
end

-- The head keeps the size of the hash in the field `counter`.
local function check_hash(key, counter, what)
  local found = type_of(key)
  if found ~= 'hash' and found ~= 'none' then
    return damaged('the key ' .. key .. ' holds a ' .. found)
  end
  local size, committed = redis.call('HLEN', key), tonumber(redis.call('HGET', head, counter)) or 0
  if size ~= committed then
    return damaged('the state in ' .. key .. ' has ' .. size .. ' ' .. what .. ', where ' .. committed
      .. ' were committed')
  end
end

local function check_blobs()
  return check_hash(blobs, 'blobs', 'blobs')
end

local function is_leased()
  return (tonumber(redis.call('HGET', head, 'expires')) or 0) > now()
end

local function standing()
  return {
    redis.call('HGET', head, 'epoch'),
    redis.call('HGET', head, 'progress') or '',
    is_leased() and 1 or 0,
    redis.call('XLEN', outbox),
    redis.call('XLEN', inbox),
    redis.call('XLEN', dead),
  }
end

-- Gives WAIT a write to wait for, when there is nothing to change.
local function touch()
  redis.call('HINCRBY', head, 'format', 0)
end

