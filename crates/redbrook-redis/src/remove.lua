-- Removes KEYS, with a write for WAIT should they be gone already.
for _, key in ipairs(KEYS) do
  redis.call('SET', key, '')
  redis.call('DEL', key)
end
