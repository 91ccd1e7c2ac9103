"""Tests that train at full length. To run them: pytest benchmarks/checks"""
