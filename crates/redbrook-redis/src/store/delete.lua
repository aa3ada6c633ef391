-- Removes a task, if KEYS has the hash of each of its steps. If not, it returns the steps, for another try.
-- ARGV: the steps whose hashes are in KEYS.
local declared, steps, complete = {}, {}, true
for _, step in ipairs(ARGV) do
  declared[step] = true
end
for _, field in ipairs(type_of(head) == 'hash' and redis.call('HKEYS', head) or {}) do
  local step = field:match('^step:(.*)')
  if step then
    steps[#steps + 1] = step
    complete = complete and declared[step]
  end
end
if not complete then
  return steps
end
-- A write for WAIT, should nothing be left to remove.
redis.call('SET', head, '')
for _, key in ipairs(KEYS) do
  redis.call('UNLINK', key)
end
return {}
