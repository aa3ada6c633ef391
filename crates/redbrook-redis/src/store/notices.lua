-- Returns the name and text of each notice that has not run out. KEYS: the board.
local fields, time, notices = redis.call('HGETALL', KEYS[1]), now(), {}
for index = 1, #fields, 2 do
  local ends = fields[index + 1]:match('^(%d+):')
  if ends and tonumber(ends) > time then
    notices[#notices + 1] = { fields[index], fields[index + 1]:sub(#ends + 2) }
  end
end
return notices
