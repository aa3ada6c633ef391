if secret == ARGV[1] then
  redis.call('DEL', lease)
  announce(channel)
end
return 0
