"""An exporter for each format, and verification of exports against the model."""
