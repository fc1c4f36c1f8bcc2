"""Finding tools, and starting, watching and stopping processes."""
