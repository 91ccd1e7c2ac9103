"""Reads and runs exports. A runtime is imported only when an export needs it."""
