"""The public `Agent`: building, restoring, fitting and exporting."""
