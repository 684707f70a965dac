"""Checkpoint to bundle, without torch."""
