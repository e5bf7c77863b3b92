"""Parses a duration such as 1h30m."""

import re

import click

_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}
_AMOUNT = r"([0-9]+(?:\.[0-9]+)?) ?([smhdw]) ?"


def seconds_in(duration: str) -> float:
    if not re.fullmatch(f"(?:{_AMOUNT})+", text := duration.strip().lower()):
        raise click.BadParameter(f"'{duration}' is no duration: write it like 90s, 30m, 12h, 7d or 1h30m")
    return sum(float(amount) * _UNITS[unit] for amount, unit in re.findall(_AMOUNT, text))
