-- Removes a task's state, if KEYS has the hash of each of its steps. If not, it returns the steps, for another try.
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
for index = 5, #KEYS do
  redis.call('UNLINK', KEYS[index])
end
return {}
