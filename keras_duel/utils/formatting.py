"""Formats scores, which are in the user's own units and may have any magnitude."""


def format_number(value: float, decimals: int = 2) -> str:
    """Uses `decimals` decimal places, unless that would leave under two significant digits."""
    return f"{value:.3g}" if 0 < abs(value) < 10 ** (1 - decimals) else f"{value:.{decimals}f}"
