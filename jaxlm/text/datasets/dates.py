"""The translator's built-in pairs: dates as people write them, and the same in ISO form."""

import datetime
import functools
import random

_SIZES = {"train": 3000, "valid": 300, "test": 500}
_FIRST, _DAYS = datetime.date(1970, 1, 1), 21_915  # To the end of 2029.
_MONTHS = "January February March April May June July August September October November December".split()  # noqa: SIM905
_WEEKDAYS = "Monday Tuesday Wednesday Thursday Friday Saturday Sunday".split()  # noqa: SIM905
_ORDINALS = (  # noqa: SIM905
    "first second third fourth fifth sixth seventh eighth ninth tenth eleventh twelfth thirteenth fourteenth fifteenth "
    "sixteenth seventeenth eighteenth nineteenth twentieth"
).split()
_ORDINALS += [*(f"twenty-{word}" for word in _ORDINALS[:9]), "thirtieth", "thirty-first"]
_FORMS = (
    "{day} {month} {year}",
    "{month} {day} {year}",
    "{weekday} {day} {month} {year}",
    "{weekday} {month} {day} {year}",
    "the {ordinal} of {month} {year}",
    "{month} the {ordinal} {year}",
    "in {year} on the {ordinal} of {month}",
)


def _in_words(date: datetime.date, chance: random.Random) -> str:
    month = _MONTHS[date.month - 1]
    return chance.choice(_FORMS).format(
        day=date.day,
        ordinal=_ORDINALS[date.day - 1],
        month=chance.choice([month, month[:3]]),
        year=date.year,
        weekday=_WEEKDAYS[date.weekday()],
    )


@functools.cache
def builtin_pairs() -> dict[str, list[tuple[str, str]]]:
    """No date occurs twice, so none of validation's or the test's is seen in training."""
    chance = random.Random(0)
    dates = (_FIRST + datetime.timedelta(days) for days in chance.sample(range(_DAYS), sum(_SIZES.values())))
    pairs = ((_in_words(date, chance), date.isoformat()) for date in dates)
    return {split: [next(pairs) for _ in range(size)] for split, size in _SIZES.items()}
