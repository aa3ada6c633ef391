-- The commits, the batches on their way, the blobs of state and the rows of the one job on this server.
local function total(pattern, command, ...)
  local sum = 0
  for _, key in ipairs(redis.call('KEYS', pattern)) do
    sum = sum + redis.call(command, key, ...)
  end
  return sum
end

-- A split keeps its watermark for good, so only tasks that are posted to count.
local keyed_blobs = 0
for _, head in ipairs(redis.call('KEYS', 'rb:*}:head')) do
  if tonumber(redis.call('HGET', head, 'posted') or 0) > 0 then
    keyed_blobs = keyed_blobs + redis.call('HLEN', (head:gsub('head$', 'blobs')))
  end
end

return {
  total('rb:*}:head', 'HGET', 'epoch'),
  total('rb:*}:*box', 'XLEN'),
  keyed_blobs,
  total('rows', 'XLEN'),
}
