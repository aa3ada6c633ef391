sweep(now)
return finish(count)
