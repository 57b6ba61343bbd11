"""What a unit says about its figures. Users write their own units, so each is recognised by its spelling."""

import re
import unicodedata

SECONDS_IN = {
    "ps": 1e-12, "ns": 1e-9, "nsec": 1e-9, "us": 1e-6, "usec": 1e-6, "μs": 1e-6, "ms": 1e-3, "msec": 1e-3,
    "millisecond": 1e-3, "microsecond": 1e-6, "nanosecond": 1e-9,
    "s": 1.0, "sec": 1.0, "second": 1.0, "min": 60.0, "minute": 60.0, "h": 3600.0, "hr": 3600.0, "hour": 3600.0,
}  # fmt: skip
_PER = re.compile(r"\s*/\s*|\s*\bper\s+", re.IGNORECASE)
# "FLOPs" and "ops" are counts.
_RATE_IN_ONE_WORD = re.compile(r"[kKMGTP]?(FLOPS|I?OPS|bps|Bps|Hz)|[fqrt]ps|[FQRT]PS")
_PREFIXED = re.compile(r"(?P<prefix>[kKMGT])(?P<binary>i?)(?P<rest>\w+)")


def is_rate(unit: str | None) -> bool:
    """Return whether a unit counts something per time, and so is better when higher."""
    counted, *divisors = _parts(unit)
    if not divisors:
        return _RATE_IN_ONE_WORD.fullmatch(counted) is not None
    return _seconds_in(divisors[-1]) is not None and _seconds_in(counted) is None


def is_time(unit: str | None) -> bool:
    """Return whether a unit is a time, or a time per something, such as µs/step."""
    return _seconds_in(_parts(unit)[0]) is not None


def quantity_of(unit: str) -> tuple[str, float]:
    """Return what a unit measures and its size, so that ms and µs can be converted, and so can GB/s and MB/s."""
    counted, *divisors = _parts(unit)
    if seconds := _seconds_in(counted):
        return "/".join(["s", *divisors]), seconds
    if prefixed := _PREFIXED.fullmatch(counted):
        power = 1 + "KMGT".index(prefixed["prefix"].upper())
        return "/".join([prefixed["rest"], *divisors]), (1024 if prefixed["binary"] else 1000) ** power
    return "/".join([counted, *divisors]), 1.0


def _parts(unit: str | None) -> list[str]:
    return _PER.split(unicodedata.normalize("NFKC", unit or "").strip())


def _seconds_in(word: str) -> float | None:
    word = word.lower()
    return SECONDS_IN.get(word) or (SECONDS_IN.get(word.removesuffix("s")) if len(word) > 3 else None)
