"""The histogram pattern: its kernel, and the driver that launches it."""
