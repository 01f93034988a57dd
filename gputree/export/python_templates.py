"""Source templates for the parts of an exported Python module that do not depend on the nodes."""

from __future__ import annotations

import re
from collections.abc import Collection

from gputree.data.schema import Column

READERS = {
    "number": "_number",
    "date": "_days",
    "datetime": "_microseconds",
    "duration": "_microseconds",
}
_INTEGER_INTERVAL = re.compile(r"[(\[]-?\d+, -?\d+[)\]]")
_FLOAT_BOUND = r"-?(\d+\.\d+|\d(\.\d+)?e[+-]\d+|inf)"
_FLOAT_INTERVAL = re.compile(rf"[(\[]{_FLOAT_BOUND}, {_FLOAT_BOUND}[)\]]")

_HEADER = '''"""{title}, exported by gputree. It needs only the standard library.

A row is {row}. A missing value is None or NaN.
"""

{imports}from math import inf, nan as _nan


def _is_missing(value):
    # pandas' NA compares as neither true nor false.
    return value is None or type(value).__name__ == "NAType" or value != value


def _number(value):
    is_empty = isinstance(value, (str, bytes)) and not value.strip()
    return _nan if is_empty or _is_missing(value) else float(value)
'''

_TIME_READERS = '''

def _days(value):
    """Return the number of days since 1970-01-01."""
    if type(value).__name__ == "datetime64":
        value = value.astype("M8[D]").item()
    return _nan if _is_missing(value) else value.toordinal() - 719163


def _microseconds(value):
    """Return a duration, or the time since 1970-01-01 (in UTC if the value has a time zone)."""
    if _is_missing(value):
        return _nan
    nanoseconds = getattr(value, "nanosecond", 0) or getattr(value, "nanoseconds", 0)
    if type(value).__name__ in ("datetime64", "timedelta64"):
        truncated = value.astype(value.dtype.kind + "8[us]")
        nanoseconds = (value - truncated).astype("m8[ns]").astype(int).item()
        value = truncated.item()
    if isinstance(value, _time.datetime):
        zone = None if value.tzinfo is None else _time.timezone.utc
        value = _time.datetime.__sub__(value, _time.datetime(1970, 1, 1, tzinfo=zone))
    elif isinstance(value, _time.date):
        value -= _time.date(1970, 1, 1)
    return (value.days * 86400 + value.seconds) * 10**6 + value.microseconds + nanoseconds / 1000
'''

_CATEGORY_READERS = '''

def _category(value):
    """Convert a value as training did: bytes, intervals, periods and the like become text."""
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    if _is_missing(value):
        return None
    if isinstance(value, (str, int)) or hasattr(value, "toordinal"):
        return value
    if hasattr(value, "__float__"):
        return int(value) if abs(value) != inf and int(value) == value else float(value)
    return str(value)


def _text(value):
    value = _category(value)
    if not isinstance(value, str) and value is not None:
        raise ValueError(f"Expected a string in a column of text, got {value!r}.")
    return value


def _code(value):
    value = _category(value)
    if isinstance(value, str):
        raise ValueError(f"Expected a number in a column of numbers, got {value!r}.")
    return value


def _integer_interval(value):
    # pandas turns the bounds into floats when it lists a column that has missing values.
    if hasattr(value, "closed") and value.left % 1 == value.right % 1 == 0:
        value = type(value)(int(value.left), int(value.right), value.closed)
    return _text(value)


def _float_interval(value):
    if hasattr(value, "closed"):
        value = type(value)(float(value.left), float(value.right), value.closed)
    return _text(value)
'''

# For a tree with costs and fractional missing values.
_COST_PREDICT_BODY = """
    totals = [0.0] * len(_CLASSES[0])
    for leaf, weight in sorted(_leaf_weights(row)):
        totals = [total + weight * saving for total, saving in zip(totals, _SAVINGS[0][leaf])]
    return [_CLASSES[0][totals.index(max(totals))]]
"""

_TEST_HELPERS = '''

def _at_most(value, threshold):
    return None if value != value else value <= threshold


def _greater(value, threshold):
    return None if value != value else value > threshold


def _membership(is_accepted, is_rejected):
    return is_accepted if is_accepted or is_rejected else None


def _coalesce(*results):
    """Return the first defined result: the split's, a surrogate's, or the missing fraction."""
    return next(result for result in results if result is not None)
'''

_PREDICT = '''

def predict(row):
    """Return the row's prediction{per_output}."""
    return _predict(row){subscript}
'''

_PREDICT_PROBA = '''

def predict_proba(row):
    """Return each class's probability, by label{per_output}."""
    return [dict(zip(*pair)) for pair in zip(_CLASSES, _probabilities(row))]{subscript}
'''

_TREE_PROBABILITIES = """

def _probabilities(row):
    outputs = [[0.0] * len(labels) for labels in _CLASSES]
    for leaf, weight in {leaf_weights}:
        for totals, probabilities in zip(outputs, _PROBABILITIES):
            for index, probability in probabilities[leaf].items():
                totals[index] += weight * probability
    return outputs
"""

# Keyed by (has_classes, is_fractional).
_PREDICT_BODIES = {
    (False, False): """
    leaf = apply(row)
    return [values[leaf] for values in _VALUES]
""",
    (True, False): """
    leaf = apply(row)
    return [labels[indices[leaf]] for labels, indices in zip(_CLASSES, _VALUES)]
""",
    (False, True): """
    totals = [0.0] * len(_VALUES)
    for leaf, weight in sorted(_leaf_weights(row)):
        totals = [total + weight * values[leaf] for total, values in zip(totals, _VALUES)]
    return totals
""",
    (True, True): """
    pairs = zip(_CLASSES, _probabilities(row))
    return [labels[totals.index(max(totals))] for labels, totals in pairs]
""",
}

_RAW_PREDICT = '''

def _raw_predict(row):
    """Combine the baseline and the leaf values of all trees."""
    totals = list(_BASELINE)
    for values, leaf_weights in zip(_VALUES, _leaf_weights(row)):
        for leaf, weight in leaf_weights:
            for index, value in values[leaf].items():
                totals[index] += weight * value
    return [total / _DIVISOR for total in totals]
'''

# Both keyed by the link.
_ENSEMBLE_REGRESSORS = {
    "identity": """

def _predict(row):
    return _raw_predict(row)
""",
    "log": """

def _predict(row):
    from math import exp

    return [exp(value) for value in _raw_predict(row)]
""",
}
_BOOSTED_CLASSIFIER = """

def _probabilities(row):
    from math import exp

    scores = {scores}
    maximum = max(scores)
    odds = [exp(score - maximum) for score in scores]
    total = sum(odds)
    return [[value / total for value in odds]]


def _predict(row):
    scores = {scores}
    return [_CLASSES[0][scores.index(max(scores))]]
"""
_ENSEMBLE_CLASSIFIERS = {
    "identity": f"""

def _probabilities(row):
    means = iter(_raw_predict(row))
    return [[next(means) for _ in labels] for labels in _CLASSES]


def _predict(row):{_PREDICT_BODIES[True, True]}""",
    "logit": _BOOSTED_CLASSIFIER.format(scores="[0.0, *_raw_predict(row)]"),
    "softmax": _BOOSTED_CLASSIFIER.format(scores="_raw_predict(row)"),
}


def get_reader_name(column: Column) -> str:
    """Return the exported function that converts a value of `column`.

    It checks a category's type, since a value of the wrong type would count as an unseen category.
    """
    if not column.is_categorical:
        return READERS[column.kind]
    if column.category_types != {str}:
        return "_category" if str in column.category_types else "_code"
    interval_readers = {"_integer_interval": _INTEGER_INTERVAL, "_float_interval": _FLOAT_INTERVAL}
    for reader, pattern in interval_readers.items():
        if all(pattern.fullmatch(str(category)) for category in column.labels):
            return reader
    return "_text"


def render_header(
    title: str, has_names: bool, kinds: Collection[str], needs_test_helpers: bool
) -> str:
    has_times = any(READERS.get(kind, "_number") != "_number" for kind in kinds)
    row = "a mapping from column names to values" if has_names else "a sequence of values"
    header = _HEADER.format(title=title, row=row, imports="import datetime as _time\n" * has_times)
    has_categories = any(kind not in READERS for kind in kinds)
    return (
        header
        + _TIME_READERS * has_times
        + _CATEGORY_READERS * has_categories
        + _TEST_HELPERS * needs_test_helpers
    )


def _render_public_functions(has_classes: bool, n_outputs: int) -> str:
    placeholders = {
        "per_output": "" if n_outputs == 1 else ", in a list with an item per output",
        "subscript": "[0]" if n_outputs == 1 else "",
    }
    return (_PREDICT + _PREDICT_PROBA * has_classes).format(**placeholders)


def render_ensemble_entry_points(has_classes: bool, n_outputs: int, link: str) -> str:
    functions = _ENSEMBLE_CLASSIFIERS[link] if has_classes else _ENSEMBLE_REGRESSORS[link]
    return _render_public_functions(has_classes, n_outputs) + functions + _RAW_PREDICT


def render_entry_points(
    has_classes: bool, n_outputs: int, is_fractional: bool, has_costs: bool
) -> str:
    leaf_weights = "sorted(_leaf_weights(row))" if is_fractional else "[(apply(row), 1.0)]"
    probabilities = _TREE_PROBABILITIES.format(leaf_weights=leaf_weights) * has_classes
    entry_points = _render_public_functions(has_classes, n_outputs) + probabilities
    body = _PREDICT_BODIES[has_classes, is_fractional]
    body = _COST_PREDICT_BODY if has_costs and is_fractional else body
    return f"{entry_points}\n\ndef _predict(row):{body}"
