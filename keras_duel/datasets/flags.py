"""Parses yes-or-no values, however a table spells them."""

from typing import Any

import numpy as np

from keras_duel.specs.table import normalize_label

FLAG_RULE = "true or false (also 1 or 0, yes or no, y or n, t or f)"
_FLAG_BY_VALUE = {
    **dict.fromkeys((1, "1", "1.0", "true", "t", "yes", "y", "on"), 1),
    **dict.fromkeys((0, "0", "0.0", "false", "f", "no", "n", "off"), 0),
}


def convert_flags(values: np.ndarray) -> np.ndarray:
    """Returns 1, 0, or -1 for a value that is no flag, such as NaN."""
    if values.dtype.kind == "b":
        return values.view(np.int8)
    if values.dtype.kind in "iuf":
        is_set = values == 1
        return is_set.view(np.int8) - (~is_set & (values != 0))
    return np.array([_FLAG_BY_VALUE.get(normalize_label(x), -1) for x in values.tolist()], np.int8)


def parse_flags(name: str, values: Any) -> np.ndarray:
    """Returns one flag or a batch as a flat boolean array."""
    array = np.asarray(values).ravel()
    if (flags := convert_flags(array)).min(initial=0) < 0:
        row = int(flags.argmin())
        raise ValueError(
            f"{name} must be {FLAG_RULE}. Received: {array.tolist()[row]!r:.200} in row {row}."
        )
    return flags.view(bool)
