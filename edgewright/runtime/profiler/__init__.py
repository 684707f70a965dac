"""The latency profiler: `measure` sends a `load` to `worker`s, and reads their spans and operators into a `report`."""
