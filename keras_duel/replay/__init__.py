"""Storage and sampling of experience. NumPy only."""
