"""Write the tables of docs/api.md from the public docstrings: python docs/generate_api.py

Each table is between `<!-- generated: SECTION NAME... -->` and `<!-- end -->`, where SECTION is
Parameters, Attributes, Methods or Function. The rest of the page is edited by hand.
"""

import inspect
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import gputree

PAGE_PATH = Path(__file__).with_name("api.md")
TREES = ["DecisionTreeClassifier", "DecisionTreeRegressor"]
_BLOCK_PATTERN = re.compile(r"(<!-- generated: (\w+) ([\w ]+) -->\n).*?(<!-- end -->)", re.DOTALL)
_HEADERS = {
    "Parameters": ("Parameter", "Type", "Default", "Description"),
    "Attributes": ("Attribute", "Type", "Description"),
    "Methods": ("Method", "Description", "Returns"),
}

type Row = tuple[str, ...]


class Entry(NamedTuple):
    """A parameter, attribute or return value of a numpydoc docstring."""

    name: str
    type: str
    default: str
    description: str


def parse_sections(documented: Any) -> dict[str, str]:
    """Return the text of each docstring section. The summary has the key ""."""
    parts = ["", *re.split(r"^([A-Z][\w ]+)\n-+\n", inspect.getdoc(documented), flags=re.MULTILINE)]
    return dict(zip(parts[::2], parts[1::2], strict=True))


def parse_entries(documented: Any, section: str) -> list[Entry]:
    pattern = r"^\**(\w+) : (.+?)(?:, default=(.+))?\n((?: .+\n|\n)*)"
    matches = re.findall(pattern, parse_sections(documented).get(section, "") + "\n", re.MULTILINE)
    return [Entry(*header, _get_first_paragraph(text)) for *header, text in matches]


def parse_return_values(function: Any) -> list[Entry]:
    return parse_entries(function, "Returns") + parse_entries(function, "Yields")


def get_public_methods(estimator_class: type) -> dict[str, Any]:
    """Return the public methods that gputree defines, and not those of scikit-learn."""
    return {
        name: method
        for name, method in inspect.getmembers(estimator_class, inspect.isfunction)
        if not name.startswith("_") and method.__module__.startswith("gputree.")
    }


def format_signature(function: Any) -> str:
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for parameter in inspect.signature(function).parameters.values()
        if parameter.name != "self"
    ]
    return f"`{function.__name__}{inspect.Signature(parameters)}`".replace("'", '"')


def _get_first_paragraph(text: str) -> str:
    return " ".join(text.split("\n\n")[0].split())


def _get_summary(documented: Any) -> str:
    return " ".join(parse_sections(documented)[""].split())


def _describe_return_values(function: Any) -> str:
    # A description that continues with a list ends its first paragraph with the list's lead-in.
    return " ".join(
        f"*{entry.type}.* {re.sub(r' [^.]*:$', '', entry.description)}"
        for entry in parse_return_values(function)
    )


def _build_rows(documented: Any, section: str) -> list[Row]:
    if section == "Methods":
        return [
            (format_signature(method), _get_summary(method), _describe_return_values(method))
            for method in get_public_methods(documented).values()
        ]
    return [
        (f"`{entry.name}`", entry.type, entry.default and f"`{entry.default}`", entry.description)
        if section == "Parameters"
        else (f"`{entry.name}`", entry.type, entry.description)
        for entry in parse_entries(documented, section)
    ]


def _format_table(header: Row, rows: Iterable[Row]) -> str:
    lines = [f"| {' | '.join(cell.replace('|', r'\|') for cell in row)} |\n" for row in rows]
    return f"| {' | '.join(header)} |\n{'|---' * len(header)}|\n{''.join(lines)}" if lines else ""


def _render_classes(section: str, names: list[str]) -> str:
    """Tabulate a classifier and its regressor together. Rows of the tree tables are only named."""
    rows_by_class = {name: _build_rows(getattr(gputree, name), section) for name in names}
    tree_rows = [row for name in TREES for row in _build_rows(getattr(gputree, name), section)]
    all_rows = list(dict.fromkeys(row for rows in rows_by_class.values() for row in rows))
    row_names = [row[0] for row in all_rows]
    table_rows, shared_names = [], []
    for row in sorted(all_rows, key=lambda row: row_names.index(row[0])):
        owners = [name for name in names if row in rows_by_class[name]]
        suffix = " (classifier)" if owners[0].endswith("Classifier") else " (regressor)"
        label = row[0] if owners == names else row[0] + suffix
        if names != TREES and row in tree_rows:
            shared_names.append(re.sub(r"\(.*?\)`", "`", label))
        else:
            table_rows.append((label, *row[1:]))
    paragraphs = [_format_table(_HEADERS[section], table_rows)]
    if shared_names:
        paragraphs.append(f"{section} as for a [tree](#trees): {', '.join(shared_names)}.\n")
    return "\n".join(filter(None, paragraphs))


def _render_function(name: str) -> str:
    function = getattr(gputree, name)
    paragraphs = [
        f"{format_signature(function)}\n",
        f"{_get_summary(function)}\n",
        _format_table(_HEADERS["Parameters"], _build_rows(function, "Parameters")),
        f"Returns {_describe_return_values(function)}\n" if parse_return_values(function) else "",
    ]
    return "\n".join(filter(None, paragraphs))


def render_page(page: str) -> str:
    """Return `page` with every generated block rebuilt from the docstrings."""

    def render_block(match: re.Match[str]) -> str:
        start, section, names, end = match.groups()
        if section == "Function":
            return f"{start}\n{_render_function(names)}\n{end}"
        return f"{start}\n{_render_classes(section, names.split())}\n{end}"

    return _BLOCK_PATTERN.sub(render_block, page)


if __name__ == "__main__":
    PAGE_PATH.write_text(render_page(PAGE_PATH.read_text(encoding="utf-8")), encoding="utf-8")
