"""WebArena: tasks in a browser, on sites that the user hosts."""
