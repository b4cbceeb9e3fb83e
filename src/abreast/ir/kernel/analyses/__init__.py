"""What can be known about a function without running it."""
