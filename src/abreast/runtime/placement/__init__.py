"""Where a job runs: its cost on each device, the choice, and splitting it among several."""
