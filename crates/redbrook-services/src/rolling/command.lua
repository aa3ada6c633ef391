local function write(slice, command, ...)
  redis.call(command, slice, ...)
end

