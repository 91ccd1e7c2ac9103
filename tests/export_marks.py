"""Skips the tests of runtimes that a machine may lack."""

import importlib.util

import pytest

from benchmarks.browser import MISSING_REQUIREMENTS

needs_browser = pytest.mark.skipif(
    bool(MISSING_REQUIREMENTS), reason=f"needs {', '.join(MISSING_REQUIREMENTS)}"
)
needs_micro = pytest.mark.skipif(
    not importlib.util.find_spec("tflite_micro"), reason="needs tflite-micro, which is for Linux"
)
