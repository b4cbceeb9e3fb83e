"""Reading and writing arrays through their views, as nodes of the graph or on the host."""
