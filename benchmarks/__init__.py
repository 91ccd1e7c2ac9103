"""Side-by-side measurements. Run each one from the repository root with `python -m`."""
