"""`Config`, the presets and the rules between settings."""
