-- Replaces a manifest if it is the expected one, and returns whether it is now the new one.
-- KEYS: the manifest. ARGV: the expected one and the new one, each as whether there is one, then its bytes.
local expected, new = ARGV[1] == '1' and ARGV[2], ARGV[3] == '1' and ARGV[4]
local held = redis.call('GET', KEYS[1])
if held ~= expected and held ~= new then
  return 0
end
redis.call('SET', KEYS[1], new or '')
if not new then
  redis.call('DEL', KEYS[1])
end
return 1
