-- Applies a commit. KEYS from the fifth: the hashes of the steps that changed.
-- ARGV: token, epoch, the epoch before, progress, the name of each of those steps, and then lists, each led by its
-- length: the output, the consumed batches, the dead letters, the ids of those replayed, and for each step what is set
-- and what is removed.
local token, epoch, epoch_before, progress = ARGV[1], ARGV[2], ARGV[3], ARGV[4]

local problem = check_task() or check_owner(token)
local first_step = #KEYS - ARGV[5] + 1
if first_step == 6 then
  problem = problem or check_blobs()
end
for index = first_step, #KEYS do
  problem = problem or check_hash(KEYS[index], 'step:' .. ARGV[index - first_step + 6], 'fields')
end
if problem then
  return problem
end
local stored = redis.call('HGET', head, 'epoch')
if stored == epoch then
  return touch()
elseif stored ~= epoch_before then
  return redis.error_reply('FENCED ' .. head .. ' is at epoch ' .. tostring(stored) .. ', which the commit of epoch '
    .. epoch .. ' does not follow')
end

local at = 6 + ARGV[5]

-- Visits the next list, `width` arguments at a time, by the indexes of the first and the last of them.
local function each(width, visit)
  local last = at + ARGV[at]
  for first = at + 1, last, width do
    visit(first, math.min(first + width - 1, last))
  end
  at = last + 1
end

each(1, function(index)
  redis.call('XADD', outbox, epoch .. '-0', 'output', ARGV[index])
end)
each(3, function(index)
  local id, producer, size = unpack(ARGV, index, index + 2)
  if redis.call('XDEL', inbox, id) == 1 then
    redis.call('HINCRBY', head, 'waiting:' .. producer, 0 - size)
  end
end)
each(1, function(index)
  redis.call('XADD', dead, '*', 'letter', ARGV[index])
end)
each(4000, function(first, last)
  redis.call('XDEL', dead, unpack(ARGV, first, last))
end)
if first_step == 6 then
  local count = redis.call('HLEN', blobs)
  each(2, function(index)
    count = count + redis.call('HSET', blobs, ARGV[index], ARGV[index + 1])
  end)
  each(4000, function(first, last)
    -- An emptied hash is gone, and while its slot migrates, touching a key that is gone ends the script.
    if count > 0 then
      count = count - redis.call('HDEL', blobs, unpack(ARGV, first, last))
    end
  end)
  redis.call('HSET', head, 'blobs', count)
end
for index = first_step, #KEYS do
  local state = KEYS[index]
  local fields = redis.call('HLEN', state)
  -- unpack takes fewer than 8,000 values.
  each(4000, function(first, last)
    fields = fields + redis.call('HSET', state, unpack(ARGV, first, last))
  end)
  each(4000, function(first, last)
    -- An emptied hash is gone, and while its slot migrates, touching a key that is gone ends the script.
    if fields > 0 then
      fields = fields - redis.call('HDEL', state, unpack(ARGV, first, last))
    end
  end)
  redis.call('HSET', head, 'step:' .. ARGV[index - first_step + 6], fields)
end
redis.call('HSET', head, 'epoch', epoch, 'progress', progress)
