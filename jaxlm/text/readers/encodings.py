"""Which encoding `data.encoding=auto` means for some bytes."""

import codecs
import math
import re

_WIDE = ["utf_16", "utf_32", "utf_16_le", "utf_16_be"]
_NARROW = ["utf_8", "cp1252"]
_NO_SURROGATES = bytes.maketrans(b"\xd8\xd9\xda\xdb\xdc\xdd\xde\xdf", b"N" * 8)  # A sample may end inside a pair.
_PUNCTUATION = rb"\x85\x91-\x94\x96\x97\xa0\xab\xbb"  # In Windows-1252, what may follow an accent, as in « café ».
_UTF8 = re.compile(rb"[\xc2\xc3][\x80-\xbf]|\xe2\x80|[\xe2-\xf0](?![%b]{2})[\x80-\xbf]{2}" % _PUNCTUATION)
_RUN = re.compile(rb"[^\x00-\x7f%b]{4,}" % _PUNCTUATION)


def find_encoding(sample: bytes) -> str:
    """charset-normalizer says which encodings fit. If none does, UTF-8 is the one to report the fault in."""
    from charset_normalizer import from_bytes

    # Left to its own ranking, the library takes short texts, valid UTF-8 among them, for Chinese in UTF-16.
    wide = (
        sample.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        or sample[:4096].count(0) > len(sample[:4096]) / 20
    )
    if wide:
        sample = sample[: min(4096, len(sample) // 2 * 2)].translate(_NO_SURROGATES)
    fitting = from_bytes(
        sample, cp_isolation=_WIDE if wide else _NARROW, threshold=math.inf, preemptive_behaviour=False
    )
    best = max(fitting, key=lambda fit: (fit.encoding == "utf_8", sum(map(str(fit).count, " \t\r\n"))), default=None)
    if best is None or (best.encoding == "cp1252" and _is_foreign(sample)):
        return "utf-8"
    return best.encoding.replace("_", "-")


def utf8_start(data: bytes) -> int | None:
    """Where UTF-8 begins in text that is being read as Windows-1252, which would accept it as other letters."""
    return found.start() if (found := _UTF8.search(data)) else None


def _is_foreign(sample: bytes) -> bool:
    """Western text has its accents one at a time. Cyrillic, Greek and Asian encodings come in runs."""
    in_runs = sum(map(len, _RUN.findall(sample)))
    return utf8_start(sample) is not None or 4 * in_runs > len(sample) - len(sample.decode("ascii", "ignore"))
