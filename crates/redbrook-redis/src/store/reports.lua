-- Returns the name and text of each report that has not run out. KEYS: the topic.
local fields, time, reports = redis.call('HGETALL', KEYS[1]), now(), {}
for index = 1, #fields, 2 do
  local ends = fields[index + 1]:match('^(%d+):')
  if ends and tonumber(ends) > time then
    reports[#reports + 1] = { fields[index], fields[index + 1]:sub(#ends + 2) }
  end
end
return reports
