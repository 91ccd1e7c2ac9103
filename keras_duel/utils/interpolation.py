"""Linear interpolation for schedules."""


def interpolate_linearly(initial: float, final: float, step: float, duration: float) -> float:
    """Goes from `initial` at step 0 to `final` at step `duration`, and is constant outside."""
    return final if step >= duration else initial + (final - initial) * max(step, 0) / duration
