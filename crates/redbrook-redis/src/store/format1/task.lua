local function check_state(key, step)
  return check_hash(key, 'step:' .. step, 'fields')
end

