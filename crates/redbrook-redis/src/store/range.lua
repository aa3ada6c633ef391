-- Returns entries of one of a task's streams. KEYS[5]: that stream. ARGV: the first id, the most entries, and the bytes
-- at which to stop. They are read one by one, since any of them may be large.
local problem = check_task()
if problem then
  return problem
end
local page, from, most, room = {}, ARGV[1], tonumber(ARGV[2]), tonumber(ARGV[3])
while room > 0 and #page < most do
  local entry = redis.call('XRANGE', KEYS[5], from, '+', 'COUNT', 1)[1]
  if not entry then
    break
  end
  page[#page + 1] = entry
  from, room = '(' .. entry[1], room - #entry[2][2]
end
return page
