"""Reads logs of past decisions, and describes them as transitions."""
