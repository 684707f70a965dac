"""Token generation: one loop (loop.py) over a KV cache (cache.py), with a search (search.py, beams.py) a prompt."""
