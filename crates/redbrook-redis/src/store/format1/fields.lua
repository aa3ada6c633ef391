-- Returns the cursor of the next page, or nil, and a page of a step's state.
-- KEYS[5]: the step's hash. ARGV: the step, the cursor or '', about how many fields.
local problem = check_task() or check_state(KEYS[5], ARGV[1])
if problem then
  return problem
end
-- Each server process orders a hash in its own way, so after a failover, a restart or a move the scan starts over.
local process = redis.call('INFO', 'server'):match('run_id:(%w+)') or ''
local scanned_by, cursor = ARGV[2]:match('^(%w*):(%d+)$')
local page = redis.call('HSCAN', KEYS[5], scanned_by == process and cursor or 0, 'COUNT', ARGV[3])
return { page[1] ~= '0' and process .. ':' .. page[1], page[2] }
