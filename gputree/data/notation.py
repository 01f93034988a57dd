"""Notations of numbers and dates in text. Imports no NumPy, so that `gputree --help` stays fast."""

from typing import Literal

type DecimalMark = Literal[".", ","]
type DateOrder = Literal["dmy", "mdy", "ymd"]
