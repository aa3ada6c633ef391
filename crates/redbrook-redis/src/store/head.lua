-- Returns how a task stands.
return check_task() or standing()
