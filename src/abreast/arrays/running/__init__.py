"""Running pending nodes: when, in which groups, on which device and in which way."""
