"""Atomic files, optional imports, checkpointable state and Ray start-up."""
