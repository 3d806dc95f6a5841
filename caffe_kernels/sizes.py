"""Arithmetic on sizes."""


def ceil_div(count: int, size: int) -> int:
    return (count + size - 1) // size


def round_up(count: int, unit: int) -> int:
    return ceil_div(count, unit) * unit
