"""Durations, sizes and money, as people type and read them."""

import math
import re

from tackroom.core.errors import UsageError

_SECONDS = {"d": 86400, "h": 3600, "m": 60, "s": 1}
_SMALLEST_SIZE = 2**20
_TERM = r"(\d+(?:\.\d+)?)\s*(d(?:ays?)?|h(?:ours?|rs?)?|m(?:in(?:ute)?s?)?|s(?:ec(?:ond)?s?)?)\s*"


def parse_duration(value: str | float) -> float:
    """The seconds in a duration such as `90`, `30m`, `1h30m` or `7 days`."""
    text = str(value).strip().lower()
    if not isinstance(value, str) or re.fullmatch(r"\d+(\.\d+)?", text):
        seconds = float(value)
    elif re.fullmatch(f"(?:{_TERM})+", text):
        seconds = sum(float(count) * _SECONDS[unit[0]] for count, unit in re.findall(_TERM, text))
    else:
        seconds = 0
    if not 0 < seconds < math.inf:
        raise UsageError(f"'{value}' is not a duration above zero. Write it like 90s, 30m, 1h30m or 7d.")
    return seconds


def parse_size(value: object) -> int:
    """The bytes in a size. Docker's `2g` and Kubernetes' `2Gi` both mean 2 GiB."""
    from pydantic import ByteSize, TypeAdapter, ValidationError

    text = re.sub(r"(?i)(?<=[\d ])([kmgt])i?$", r"\1iB", str(value).strip())
    try:
        size = int(TypeAdapter(ByteSize).validate_python(text)) if re.fullmatch(r"[\d.]+ ?[A-Za-z]*", text) else 0
    except ValidationError:
        size = 0
    if size < _SMALLEST_SIZE:
        raise ValueError(f"'{value}' is not a size of 1MiB or more. Write it with a unit, like 512MiB or 2GiB")
    return size


def format_duration(seconds: float) -> str:
    """A duration in its two largest units, in a form that `parse_duration` reads."""
    if seconds < 10:
        return f"{round(seconds, 1):g}s"
    left = round(seconds)
    terms = []
    for unit, size in _SECONDS.items():
        count, left = divmod(left, size)
        if count:
            terms.append(f"{count}{unit}")
    return "".join(terms[:2])


def share_of(part: int, whole: int) -> float | None:
    return round(part / whole, 4) if whole else None


def format_share(part: int, whole: int) -> str:
    """A percentage, rounded down so that only the whole is 100%."""
    return f"{100 * part // whole}%" if whole else "-"


def format_usd(amount: float | None) -> str:
    """In cents, and under ten of them in hundredths of one. A half is rounded up.

    It counts in billionths as the ledger does, since a float that stands for a half cent lies on either side of it.
    """
    if amount is None:
        return "cost unknown"
    billionths = round(amount * 1e9)
    places = 4 if 0 < billionths < 99_950_000 else 2
    step = 10 ** (9 - places)
    return f"${(billionths + step // 2) // step / 10**places:.{places}f}"


def parse_usd(text: str) -> float:
    """An amount such as `5`, `$5`, `5 USD`, `1.50`, `1,50` or `1,000.50`."""
    number = re.sub(r"(?i)^(\$|usd)|(\$|usd)$", "", text.strip()).strip()
    if re.fullmatch(r"[1-9]\d{0,2},\d{3}", number):
        thousands = number.replace(",", "")
        raise UsageError(f"The budget '{text}' could be {thousands} or {number.replace(',', '.')}. Write one of those.")
    if re.fullmatch(r"\d+,\d+", number):
        number = number.replace(",", ".")
    elif re.fullmatch(r"\d{1,3}(,\d{3})+(\.\d*)?", number):
        number = number.replace(",", "")
    try:
        return float(number)
    except ValueError:
        raise UsageError(f"The budget '{text}' is not an amount. Give it in USD, such as 2.50.") from None
