-- Makes the group unless it exists. Returns the id that it has read up to.
if not main.group then
  make_group(options.start)
end
return main.group['last-delivered-id']
