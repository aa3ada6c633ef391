-- Trimming, which follows partition.lua. A bound is an id, and whether the entry with that id may go too.

-- One call removes about this many at most, since it blocks the server.
local MOST_TRIMMED = 100000

local function lower(bound, other)
  local is_lower = is_below(bound.id, other.id) or (bound.id == other.id and not bound.inclusive)
  return is_lower and bound or other
end

-- How far every group has acknowledged everything. Nothing, if there is no group.
local function slowest_group()
  local slowest
  for _, group in ipairs(info('GROUPS', stream)) do
    local bound = { id = group['last-delivered-id'], inclusive = true }
    if group.pending > 0 then
      bound = lower(bound, { id = redis.call('XPENDING', stream, group.name, '-', '+', 1)[1][1] })
    end
    slowest = lower(bound, slowest or bound)
  end
  return slowest
end

-- Whole nodes of the stream go unread, and only the rest is counted.
local function trim_to(bound, most)
  most = math.min(most, MOST_TRIMMED)
  local removed = redis.call('XTRIM', stream, 'MINID', '~', bound.id, 'LIMIT', most)
  if removed < most then
    local last = (bound.inclusive and '' or '(') .. bound.id
    local rest = #redis.call('XRANGE', stream, '-', last, 'COUNT', math.min(most - removed, 1000))
    removed = removed + redis.call('XTRIM', stream, 'MAXLEN', redis.call('XLEN', stream) - rest)
  end
  return removed
end

-- Applies a Retention, and returns how many entries went.
local function retain(retention)
  local excess = redis.call('XLEN', stream) - (retention.max_len or math.huge)
  local oldest_kept = time - (retention.max_age_ms or time)
  if excess <= 0 and oldest_kept <= 0 then
    return 0
  end
  local bound = not retention.force and slowest_group() or { id = HIGHEST, inclusive = true }
  local removed = excess > 0 and trim_to(bound, excess) or 0
  if oldest_kept > 0 then
    removed = removed + trim_to(lower(bound, { id = ('%d-0'):format(oldest_kept) }), MOST_TRIMMED)
  end
  return removed
end

