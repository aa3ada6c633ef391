-- Asks the living consumers that ARGV names to stop, and counts them.
local roster, asked = read_roster(), 0
for at = 2, #ARGV do
  local member = roster[ARGV[at]]
  if is_alive(member) then
    member.stop, asked = true, asked + 1
    enrol(ARGV[at], member)
  end
end
ring()
return asked
