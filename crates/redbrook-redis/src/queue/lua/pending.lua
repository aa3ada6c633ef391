-- Lists the first pending entries, of one consumer if it is named: the ticket, the holder, the idle time, the tally
-- and the due time of each. With `clear` it acknowledges them too.
local listed = {}
for _, lane in ipairs(lanes) do
  local whose = { options.consumer or nil }
  for _, pending in ipairs(redis.call('XPENDING', lane.key, group, '-', '+', options.limit, unpack(whose))) do
    local ticket = lane.mark .. pending[1]
    local due = tonumber(redis.call('ZSCORE', waiting, ticket) or '') or false
    listed[#listed + 1] = { ticket, pending[2], pending[3], redis.call('HGET', tallies, ticket), due }
    if options.clear then
      acknowledge(ticket)
    end
  end
end
return listed
