"""The registry of export formats, and the dispatch behind the estimators' `export` method."""

from __future__ import annotations

from collections.abc import Callable
from inspect import signature
from typing import Any

from gputree.export.ensemble import build_named_ensemble
from gputree.export.json import ensemble_to_json, to_json
from gputree.export.plot.dot import to_dot
from gputree.export.plot.svg import to_svg
from gputree.export.python import to_python
from gputree.export.python_ensemble import ensemble_to_python
from gputree.export.sql.ensemble import ensemble_to_sql
from gputree.export.sql.tree import to_sql
from gputree.export.text import to_text
from gputree.formatting.named_tree import build_named_tree
from gputree.formatting.options import check_choice

FORMATS: dict[str, Callable[..., str]] = {
    "text": to_text,
    "json": to_json,
    "python": to_python,
    "sql": to_sql,
    "dot": to_dot,
    "svg": to_svg,
}
ENSEMBLE_FORMATS: dict[str, Callable[..., str]] = {
    "json": ensemble_to_json,
    "python": ensemble_to_python,
    "sql": ensemble_to_sql,
}
_NAME_OPTIONS = ("feature_names", "class_names")


def export_tree(model: Any, format: str, **options: Any) -> str:
    check_choice("format", format, FORMATS)
    return _export_model(model, format, FORMATS[format], build_named_tree, options)


def export_ensemble(model: Any, format: str, **options: Any) -> str:
    check_choice(f"The format of a {type(model).__name__}", format, ENSEMBLE_FORMATS)
    return _export_model(model, format, ENSEMBLE_FORMATS[format], build_named_ensemble, options)


def _export_model(
    model: Any,
    format: str,
    render: Callable[..., str],
    attach_names: Callable[..., Any],
    options: dict[str, Any],
) -> str:
    """Validate `options` against the signature of `render`, and export `model`."""
    valid_options = [*list(signature(render).parameters)[1:], *_NAME_OPTIONS]
    for option in options:
        if option not in valid_options:
            raise ValueError(
                f"The {format} format has no option {option!r}. "
                f"It takes {', '.join(valid_options)}."
            )
    named_model = attach_names(model, *(options.pop(option, None) for option in _NAME_OPTIONS))
    return render(named_model, **options)
