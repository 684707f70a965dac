"""Runs bundles. It knows no model family: all that it needs is in the manifest."""
