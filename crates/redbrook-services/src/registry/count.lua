sweep()
return finish(count)
