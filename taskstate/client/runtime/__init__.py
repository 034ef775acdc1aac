"""How one set of coroutines serves both the blocking client and the asynchronous one."""
