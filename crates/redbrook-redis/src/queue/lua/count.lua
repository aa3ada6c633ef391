-- Counts a page of the entries of KEYS[1] from ARGV[1] to ARGV[2]. Returns how many, whether that is all, and the id
-- of the last.
local page = redis.call('XRANGE', KEYS[1], ARGV[1], ARGV[2], 'COUNT', 1000)
return { #page, #page < 1000 and 1 or 0, #page > 0 and page[#page][1] or '0-0' }
