-- Returns blobs, with nil for each that is missing. ARGV: the bytes at which to stop, and then their names.
local problem = check_task() or check_blobs()
if problem then
  return problem
end
local page, room = {}, tonumber(ARGV[1])
while room > 0 and ARGV[#page + 2] do
  local blob = redis.call('HGET', blobs, ARGV[#page + 2])
  page[#page + 1] = blob
  room = room - (blob and #blob or 0)
end
return page
