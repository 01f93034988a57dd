"""`gputree export`: write a saved model as text, code, a plot, ONNX or Treelite."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import Any

import gputree
from gputree.cli.console import InputError, show_spinner
from gputree.cli.io.write import check_destination, open_destination
from gputree.cli.parsing.labels import find_class_label
from gputree.export.formats import ENSEMBLE_FORMATS

_FORMAT_BY_SUFFIX = {
    "": "text",
    ".txt": "text",
    ".json": "json",
    ".sql": "sql",
    ".py": "python",
    ".dot": "dot",
    ".gv": "dot",
    ".svg": "svg",
    ".onnx": "onnx",
    ".tl": "treelite",
    ".treelite": "treelite",
}
_BINARY_FORMATS = ("onnx", "treelite")


def run_export(
    model_path: Path, format: str | None, options: dict[str, Any], output: Path | None
) -> None:
    """Run the command. `options` are the arguments of the model's `export` that the user set."""
    check_destination(output, model_path)
    suffix = "" if output is None else output.suffix.lower()
    if format is None and suffix not in _FORMAT_BY_SUFFIX:
        suffixes = ", ".join(filter(None, _FORMAT_BY_SUFFIX))
        raise InputError(f"Unknown extension {suffix!r}. Pass --format, or use one of {suffixes}.")
    format = format or _FORMAT_BY_SUFFIX[suffix]
    is_binary = format in _BINARY_FORMATS
    if is_binary and output is None and sys.stdout.isatty():
        raise InputError(f"The {format} format is binary. Pass --output, or redirect the output.")
    with show_spinner("Exporting"):
        model = gputree.load(model_path)
        data = (_export_binary if is_binary else _export_text)(model, format, options)
    with open_destination(output) as file:
        file.write(data)


def _export_text(model: Any, format: str, options: dict[str, Any]) -> bytes:
    if hasattr(model, "estimators_") and format not in ENSEMBLE_FORMATS:
        formats = ", ".join([*ENSEMBLE_FORMATS, *_BINARY_FORMATS])
        raise InputError(
            f"The {format} format requires a single tree. "
            f"For a {type(model).__name__}, pass --format with one of {formats}."
        )
    if hasattr(model, "bins_") and options.keys() - {"dialect"}:
        raise InputError(f"The export of a {type(model).__name__} accepts only --dialect.")
    if "label" in options:
        label = find_class(model, options["label"], options.get("output", 0))
        implied = {"result": "probability"} if format == "sql" else {}
        options = {**implied, **options, "label": label}
    text = model.export(format, **options)
    return text.encode() + b"\n" * (not text.endswith("\n"))


def _export_binary(model: Any, format: str, options: dict[str, Any]) -> bytes:
    if hasattr(model, "bins_"):
        raise InputError(f"A {type(model).__name__} has no {format} export. Use sql or text.")
    if options.keys() - {"dtype"}:
        raise InputError(f"The {format} format accepts only --dtype.")
    try:
        if format == "onnx":
            return model.to_onnx(**options).SerializeToString()
        return model.to_treelite(**options).serialize_bytes()
    except ImportError as error:
        raise InputError(str(error)) from error


def find_class(model: Any, text: str, output: int = 0) -> Any:
    """Return the class label of output `output` whose string form is `text`."""
    classes = model._get_classes_per_output() if hasattr(model, "classes_") else []
    labels = classes[output] if output < len(classes) else []
    return find_class_label(text, labels, "--label", "the model's classes")
