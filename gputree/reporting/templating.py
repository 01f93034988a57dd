"""The Jinja environment of the reports, which escapes every value."""

from __future__ import annotations

import math
from functools import cache

import jinja2

from gputree.formatting.text import format_precise_percent, format_significant
from gputree.reporting.disclosure import MIN_CELL_SIZE
from gputree.reporting.i18n import UNDEFINED_TEXT


@cache
def load_template(name: str) -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals |= {"MIN_CELL_SIZE": MIN_CELL_SIZE}
    environment.filters |= {
        "count": lambda value: f"{value:,.0f}",
        "percent": lambda value: format_precise_percent(round(float(value), 12)),
        "fixed": lambda value, decimals: (
            UNDEFINED_TEXT if math.isnan(value) else f"{value:z.{decimals}f}"
        ),
        "significant": lambda value: format_significant(value, 4),
    }
    return environment.get_template(name)
