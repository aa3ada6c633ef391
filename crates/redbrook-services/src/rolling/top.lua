-- Space-Saving: in a full slice, a new item takes the place of the rarest, and its count too. So an item that has more
-- than one part in `most` of the slice's total is never pushed out.
local function write(slice, most, item, count)
  if not redis.call('ZSCORE', slice, item) and redis.call('ZCARD', slice) >= tonumber(most) then
    count = count + redis.call('ZPOPMIN', slice)[2]
  end
  redis.call('ZINCRBY', slice, count, item)
end

