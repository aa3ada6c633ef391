-- The commits, the batches on their way, the state fields and the rows of the one job on this server.
local function total(pattern, command, ...)
  local sum = 0
  for _, key in ipairs(redis.call('KEYS', pattern)) do
    sum = sum + redis.call(command, key, ...)
  end
  return sum
end

return {
  total('rb:*}:head', 'HGET', 'epoch'),
  total('rb:*}:*box', 'XLEN'),
  -- A split keeps its watermark for good.
  total('rb:*}:state:*', 'HLEN') - total('rb:*}:state:event_time*', 'HLEN'),
  total('rows', 'XLEN'),
}
