"""abreast beside its peers: `python -m benchmarks --help`.

To add a workload, define it in `workloads`, give it a line in `suites`, and give it a form in each
of the `contestants` that can express it. `python -m benchmarks.publish` makes the manual's tables.
"""
