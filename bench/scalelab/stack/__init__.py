"""The servers of one trial: finding their programs, starting them together, and breaking them."""
