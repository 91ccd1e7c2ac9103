"""Observation and action specs derived from Gymnasium spaces."""
