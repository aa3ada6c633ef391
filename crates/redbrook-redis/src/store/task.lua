-- The start of every script on one task. Its first four KEYS are these; the hashes of steps may follow.
local head, outbox, inbox, dead = KEYS[1], KEYS[2], KEYS[3], KEYS[4]
local FORMAT = '1'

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
  if format ~= FORMAT then
    return redis.error_reply('DAMAGED the key ' .. head .. ' has format ' .. (format or 'none') .. ', not '
      .. FORMAT .. '; use the version of Redbrook that wrote it, or start the job again with --reset')
  end
end

local function check_owner(token)
  if redis.call('HGET', head, 'owner') ~= token then
    return redis.error_reply('FENCED ' .. head .. ' no longer names this worker as the owner of the task')
  end
end

local function check_state(key, step)
  local found = type_of(key)
  if found ~= 'hash' and found ~= 'none' then
    return damaged('the key ' .. key .. ' holds a ' .. found)
  end
  local fields, committed = redis.call('HLEN', key), tonumber(redis.call('HGET', head, 'step:' .. step)) or 0
  if fields ~= committed then
    return damaged('the state in ' .. key .. ' has ' .. fields .. ' fields, where ' .. committed .. ' were committed')
  end
end

local function is_leased()
  return (tonumber(redis.call('HGET', head, 'expires')) or 0) > now()
end

-- Gives WAIT a write to wait for, when there is nothing to change.
local function touch()
  redis.call('HSET', head, 'format', FORMAT)
end

