"""From pending nodes to the plan of one kernel: gathering, rolling, cutting and fusion."""
