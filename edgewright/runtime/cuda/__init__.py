"""All that running on a GPU adds: finding it (gpu.py), its memory (arrays.py), and its sessions (session.py)."""
