if secret == ARGV[1] then
  redis.call('DEL', lease)
  redis.call('SPUBLISH', channel, '')
end
return 0
