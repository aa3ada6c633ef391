-- Returns the commands that the user may not run. ARGV: commands, each as words between tabs.
local refused = {}
for _, line in ipairs(ARGV) do
  local words = {}
  for word in line:gmatch('[^\t]+') do
    words[#words + 1] = word
  end
  -- A command that this version lacks is an error here, and no matter of rights.
  local is_known, is_allowed = pcall(redis.acl_check_cmd, unpack(words))
  if is_known and not is_allowed then
    refused[#refused + 1] = line
  end
end
return refused
