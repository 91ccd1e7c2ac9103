"""Checkpoints, run directories, metrics, progress and callbacks."""
