"""Keeps the libraries' native logging out of the command's output, and nothing else."""

import contextlib
import io
import os
import re
import sys
import tempfile
import threading
from collections.abc import Iterator

# Lines of absl's logging, and those that LiteRT's converter and interpreter print on their own.
_CONVERTER_LOG_LINE = re.compile(
    r"[IWE]\d{4} |WARNING: All log messages|INFO: Created TensorFlow Lite|fully_quantize: "
)
# Overlapping redirections in two threads could restore each other's temporary file.
_stderr_lock = threading.RLock()


def silence_native_logging() -> None:
    """Sets defaults that TensorFlow and pygame read on import."""
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")


@contextlib.contextmanager
def capture_native_stderr() -> Iterator[io.StringIO]:
    """Redirects file descriptor 2. Its text is in the yielded buffer once the block has ended."""
    captured = io.StringIO()
    sys.stderr.flush()
    with _stderr_lock, open(os.dup(2), "wb") as original, tempfile.TemporaryFile() as file:  # noqa: PTH123
        os.dup2(file.fileno(), 2)
        try:
            yield captured
        finally:
            sys.stderr.flush()
            os.dup2(original.fileno(), 2)
            file.seek(0)
            captured.write(file.read().decode(errors="replace"))


@contextlib.contextmanager
def filter_converter_logging() -> Iterator[None]:
    """Drops the converters' log lines, which ignore the log level, and passes on any other."""
    with capture_native_stderr() as captured:
        yield
    lines = captured.getvalue().splitlines(keepends=True)
    sys.stderr.writelines(line for line in lines if not _CONVERTER_LOG_LINE.match(line))
