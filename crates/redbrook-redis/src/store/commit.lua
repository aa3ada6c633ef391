-- Applies a commit. It is given the key of the blobs only if it changes them.
-- ARGV: token, epoch, the epoch before, progress, and then lists, each led by its length: the output, the consumed
-- batches, the dead letters, the ids of those replayed, and with that key the blobs to add and the names to remove.
local token, epoch, epoch_before, progress = ARGV[1], ARGV[2], ARGV[3], ARGV[4]

local problem = check_task() or check_owner(token) or (blobs and check_blobs())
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

local at = 5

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
-- unpack takes fewer than 8,000 values.
each(4000, function(first, last)
  redis.call('XDEL', dead, unpack(ARGV, first, last))
end)
if blobs then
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
redis.call('HSET', head, 'epoch', epoch, 'progress', progress)
