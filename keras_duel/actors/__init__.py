"""Policies, exploration strategies and experience collection."""
