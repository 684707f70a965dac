"""One module a runtime. Each runs in that runtime's own environment, behind benchmarks/worker.py."""
