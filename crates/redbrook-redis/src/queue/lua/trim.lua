-- Moves due messages into the stream, and trims it. Returns how many entries went, and whether more are due.
promote()
return { retain(options.retention), soonest(schedule) <= time and 1 or 0 }
