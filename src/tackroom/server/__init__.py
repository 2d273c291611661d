"""`tackroom serve`: the API and the console. They send commands to `control` and render its answers."""
