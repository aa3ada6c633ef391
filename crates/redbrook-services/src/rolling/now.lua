-- The time in milliseconds, on the server that has KEYS[1].
return math.floor(now_micros() / 1000)
