"""To mirror."""
