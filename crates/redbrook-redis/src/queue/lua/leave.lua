-- Takes a consumer out of its group. If it still holds entries it stays as a dead one, for the others to claim from.
local me = options.consumer
local mine = read_roster()[me]
if not mine or mine.session ~= options.session then
  return
end

redis.call('HDEL', members, me)
for _, lane in ipairs(lanes) do
  if #redis.call('XPENDING', lane.key, group, '-', '+', 1, me) > 0 then
    mine.expires = 0
    enrol(me, mine)
  else
    redis.call('XGROUP', 'DELCONSUMER', lane.key, group, me)
  end
end
if read_lease().name == me then
  redis.call('DEL', lease)
end
ring()
