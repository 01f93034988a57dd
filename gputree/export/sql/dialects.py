"""SQL dialects: each engine's syntax for identifiers and literals.

The generated SQL must compare values exactly as `predict` does.
"""

from __future__ import annotations

import math
import re
import sys
from decimal import Decimal

from gputree.data.schema import Column
from gputree.export.conditions import ConditionSyntax
from gputree.formatting.text import convert_threshold_to_time, floor_threshold

# Clients rewrite line endings and stop at other control characters, so all are escaped.
_CONTROL = re.compile(r"[\x00-\x1f\x7f]")
_CONTROL_OR_BACKSLASH = re.compile(r"[\x00-\x1f\x7f\\]")
# A query may have 1 MB.
_BIGQUERY_MAX_BYTES = 1_000_000
_INVALID_BIGQUERY_NAME = re.compile(r"\A\Z|[\x00-\x1f\x7f`]")
# Beyond this many identifiers and constants in an expression, SQL Server raises error 8632.
_SQL_SERVER_MAX_OPERANDS = 65_535
_SQL_SERVER_OPERAND = re.compile(r"\[(?:[^]]|]])*+]|'(?:[^']|'')*+'|\b\d[\d.]*(?:e[+-]?\d+)?")
# Anything else could close or nest a comment, or be a client's delimiter, quote or placeholder.
_UNSAFE_IN_COMMENT = re.compile(r"[^\w .,+<=>()\[\]-]")


def format_comment(title: str, value: object) -> str:
    """Return the comment `/* title: value */`, with `value` escaped for every dialect."""
    escaped = _UNSAFE_IN_COMMENT.sub(_escape_code_point, str(value))
    return f"/* {title}: {escaped} */"


def _escape_code_point(match: re.Match[str]) -> str:
    code_point = ord(match[0])
    return f"\\u{code_point:04x}" if code_point <= 0xFFFF else f"\\U{code_point:08x}"


def _quote(text: str, quote: str = "'") -> str:
    return quote + text.replace(quote, quote * 2) + quote


def _quote_time(threshold: float, column: Column) -> str:
    """Return a date or datetime threshold as quoted ISO 8601 text."""
    return f"'{convert_threshold_to_time(threshold, column)}'"


class Dialect:
    """Standard SQL. The `read_*` methods take a quoted column and return NULL if it is missing."""

    title: str
    identifier_quote = '"'
    double_type = "DOUBLE"
    integer_type = "INTEGER"
    supports_durations = True
    char_function = "chr"
    least_function = "LEAST"
    infinity = "CAST('Infinity' AS DOUBLE)"
    # Turns off the compilation to machine code, for more than `max_codegen_length` characters.
    codegen_setting: str | None = None
    max_codegen_length = 0
    is_nan_unordered = False  # Whether `<=` and `>` are both false for NaN.
    syntax = ConditionSyntax(
        booleans=("FALSE", "TRUE"),
        coalesce="COALESCE({tests}, {default})",
        comparison_or_missing="({comparison}) IS NOT FALSE",
        membership="{value} IN ({literals})",
        empty_membership="{value} <> {value}",  # Unlike FALSE, this is NULL for a missing value.
        non_membership="({value} IN ({literals})) IS NOT TRUE",
        empty_non_membership="({value} <> {value}) IS NOT TRUE",
        # The arguments are equal only if both are false, which means an unlisted category.
        nullable_membership="NULLIF({accepted}, {rejected})",
    )

    def quote_identifier(self, name: str) -> str:
        if not name or "\0" in name:
            raise self._make_identifier_error(name)
        return _quote(name, self.identifier_quote)

    def _make_identifier_error(self, name: str) -> ValueError:
        return ValueError(f"{self.title} cannot name a column {name!r}. Pass feature_names.")

    def normalize_identifier(self, name: str) -> object:
        """Return a key that is equal for names that the engine treats as the same identifier."""
        return name.encode().lower()

    def format_number(self, number: float) -> str:
        """Return a float64 literal. Without an exponent, most engines would parse a DECIMAL."""
        text = repr(number)
        if "n" in text:
            return self.infinity if number > 0 else f"-{self.infinity}"
        return text if "e" in text else text + "e0"

    def format_text(self, text: str) -> str:
        if not _CONTROL.search(text):
            return _quote(text)
        concatenated = _CONTROL.sub(
            lambda match: f"' || {self.char_function}({ord(match[0])}) || '", _quote(text)
        )
        return f"({concatenated})"

    def format_category(self, text: str) -> str:
        """Return the literal that equals `read_text` of a column that holds `text`."""
        return self.format_text(text)

    def format_time(self, threshold: float, column: Column) -> str:
        if column.kind == "duration":
            return f"INTERVAL '{floor_threshold(threshold)} microseconds'"
        kind = "DATE" if column.kind == "date" else "TIMESTAMP" + "TZ" * bool(column.time_zone)
        return f"{kind} {_quote_time(threshold, column)}"

    def cast_to_double(self, value: str) -> str:
        return f"CAST({value} AS {self.double_type})"

    def cast_result_to_double(self, expression: str) -> str:
        return expression

    def read_number(self, name: str) -> str:
        # These engines rank NaN above every number, and count it equal to itself.
        return f"NULLIF({self.cast_to_double(name)}, 'NaN')"

    def read_number_or_boolean(self, name: str) -> str:
        """Read a numeric or boolean column, which is then compared with 0 or 0.5."""
        return self.read_number(name)

    def read_text(self, name: str) -> str:
        return f'CAST({name} AS VARCHAR) COLLATE "C"'

    def read_time(self, name: str, column: Column) -> str:
        return f"CAST({name} AS DATE)" if column.kind == "date" else name

    def render_greatest(self, values: list[str]) -> str:
        return f"GREATEST({', '.join(values)})"

    def render_clamp(self, value: str, bound: float) -> str:
        """Return `value` limited to the range from `-bound` to `bound`."""
        lower_bounded = self.render_greatest([value, self.format_number(-bound)])
        return f"{self.least_function}({lower_bounded}, {self.format_number(bound)})"

    def render_nullable_comparison(self, comparison: str) -> str:
        """Return `comparison` as a value, which is NULL if an operand is."""
        return comparison

    def find_exceeded_limit(self, sql: str) -> str | None:
        """Describe the engine's limit on the size of an expression, if `sql` exceeds it."""
        return None

    def add_settings_comment(self, sql: str) -> str:
        """Prefix the settings that the engine needs to run `sql`, if there are any."""
        if self.codegen_setting is None or len(sql) <= self.max_codegen_length:
            return sql
        return (
            f"/* Run SET {self.codegen_setting} first: "
            f"{self.title} may not finish compiling an expression this large. */\n{sql}"
        )


class DuckDb(Dialect):
    title = "DuckDB"


class Postgres(Dialect):
    title = "PostgreSQL"
    double_type = "FLOAT8"
    infinity = "CAST('Infinity' AS FLOAT8)"
    # About 1,000 leaves. With 3,000, JIT makes a query of 40,000 rows 18 times slower.
    codegen_setting, max_codegen_length = "jit=off", 100_000

    def normalize_identifier(self, name: str) -> object:
        return name.encode()[:63].decode(errors="ignore")

    def format_number(self, number: float) -> str:
        """Every literal is a NUMERIC, which is rounded correctly when compared with a float64."""
        return super().format_number(number).removesuffix("e0")

    def cast_result_to_double(self, expression: str) -> str:
        return self.cast_to_double(expression)

    def read_number_or_boolean(self, name: str) -> str:
        return self.read_number(_replace_boolean_text(f"{name}::TEXT"))

    def format_text(self, text: str) -> str:
        if "\0" in text:
            raise ValueError("PostgreSQL's text cannot hold a category or class label with NUL.")
        # An E string reads the same whatever standard_conforming_strings says.
        escaped = _CONTROL_OR_BACKSLASH.sub(_escape_code_point, text)
        return "E" * (escaped != text) + _quote(escaped)


class Sqlite(Dialect):
    title = "SQLite"
    identifier_quote = "`"  # An unknown column in double quotes would be parsed as a string.
    double_type = "REAL"
    supports_durations = False
    char_function = "char"
    least_function = "min"
    infinity = "9e999"

    def format_number(self, number: float) -> str:
        """SQLite's parser is inexact, so the literal must not be near a rounding boundary."""
        if math.isinf(number):
            return super().format_number(number)
        if 0 < abs(number) < 1e-250:
            return (
                f"({self.format_number(math.ldexp(number, 500))} * {self.format_number(2.0**-500)})"
            )
        text = repr(number)
        spacing = math.ulp(math.nextafter(number, 0))
        if number == 0 or abs(float(Decimal(text) - Decimal(number))) < 0.48 * spacing:
            return text
        return f"{number:#.18g}"

    def format_time(self, threshold: float, column: Column) -> str:
        if column.kind == "date":
            return _quote_time(threshold, column)
        return str(floor_threshold(threshold))

    def read_number(self, name: str) -> str:
        # NaN is stored as NULL, and an imported empty cell as text, which would be cast to 0.
        return self.cast_to_double(f"NULLIF({name}, '')")

    def read_text(self, name: str) -> str:
        return f"{name} COLLATE BINARY"

    def read_time(self, name: str, column: Column) -> str:
        """Parse ISO 8601 text. SQLite rounds to milliseconds, so parse the fraction separately."""
        if column.kind == "date":
            return f"date(substr({name}, 1, 10))"
        without_fraction = f"substr({name}, 1, 19) || ltrim(substr({name}, 20), '.0123456789')"
        fraction = f"CAST(round(CAST('0' || substr({name}, 20) AS REAL) * 1e6) AS INTEGER)"
        return f"(strftime('%s', {without_fraction}) * 1000000 + {fraction})"

    def render_greatest(self, values: list[str]) -> str:
        # A function takes at most 127 arguments.
        while len(values) > 1:
            groups = [values[start : start + 100] for start in range(0, len(values), 100)]
            values = [
                f"max({', '.join(group)})" if len(group) > 1 else group[0] for group in groups
            ]
        return values[0]


class MySql(Dialect):
    title = "MySQL"
    identifier_quote = "`"
    integer_type = "SIGNED"
    supports_durations = False

    def normalize_identifier(self, name: str) -> object:
        return name.lower()

    def format_number(self, number: float) -> str:
        if math.isinf(number):
            raise ValueError(
                f"MySQL has no infinity, but this tree has a category or class {number}."
            )
        return super().format_number(number)

    def format_text(self, text: str) -> str:
        # The meaning of a backslash depends on sql_mode; a hexadecimal literal's does not.
        if _CONTROL_OR_BACKSLASH.search(text):
            return f"CONVERT(X'{text.encode().hex()}' USING utf8mb4)"
        return _quote(text) if text.isascii() else f"CONVERT({_quote(text)} USING utf8mb4)"

    def format_time(self, threshold: float, column: Column) -> str:
        return super().format_time(threshold, column._replace(time_zone=None))

    def read_number(self, name: str) -> str:
        return self.cast_to_double(name)  # There is no NaN.

    def read_text(self, name: str) -> str:
        # Collations ignore case and accents, and even the binary ones ignore trailing spaces.
        return f"CAST(CONVERT({name} USING utf8mb4) AS BINARY)"


class Spark(Dialect):
    title = "Spark"
    identifier_quote = "`"
    # About 100 leaves. Whole-stage code generation takes seconds for 256, and hangs for 1,024.
    codegen_setting, max_codegen_length = "spark.sql.codegen.wholeStage=false", 15_000

    def quote_identifier(self, name: str) -> str:
        if "${" in name:  # Spark substitutes variables before it parses.
            raise self._make_identifier_error(name)
        return super().quote_identifier(name)

    def normalize_identifier(self, name: str) -> object:
        return name.lower()

    def format_text(self, text: str) -> str:
        escaped = re.sub(
            r"[\x00-\x1f\x7f]|\$(?=\{)", _escape_code_point, _escape_with_backslashes(text)
        )
        return f"'{escaped}'"

    def format_time(self, threshold: float, column: Column) -> str:
        if column.kind == "duration":
            return f"INTERVAL {floor_threshold(threshold)} MICROSECONDS"
        kind = "DATE" if column.kind == "date" else "TIMESTAMP" + "_NTZ" * (not column.time_zone)
        return f"{kind} {_quote_time(threshold, column)}"

    def read_number(self, name: str) -> str:
        return f"NANVL({self.cast_to_double(name)}, NULL)"

    def read_text(self, name: str) -> str:
        return f"CAST({name} AS STRING)"

    def read_time(self, name: str, column: Column) -> str:
        if column.kind == "datetime" and not column.time_zone:
            return f"CAST({name} AS TIMESTAMP_NTZ)"
        return super().read_time(name, column)


class BigQuery(Dialect):
    title = "BigQuery"
    double_type = "FLOAT64"
    integer_type = "INT64"
    infinity = "CAST('inf' AS FLOAT64)"
    is_nan_unordered = True

    def quote_identifier(self, name: str) -> str:
        if _INVALID_BIGQUERY_NAME.search(name):
            raise self._make_identifier_error(name)
        return f"`{_escape_with_backslashes(name)}`"

    def normalize_identifier(self, name: str) -> object:
        return name.lower()

    def format_text(self, text: str) -> str:
        return _quote_with_backslashes(text)

    def format_time(self, threshold: float, column: Column) -> str:
        if column.kind == "duration":
            return f"INTERVAL {floor_threshold(threshold)} MICROSECOND"
        kind = "DATE" if column.kind == "date" else "TIMESTAMP" if column.time_zone else "DATETIME"
        return f"{kind} {_quote_time(threshold, column)}"

    def read_number(self, name: str) -> str:
        number = self.cast_to_double(name)
        return f"IF(IS_NAN({number}), NULL, {number})"  # NULLIF fails, as NaN differs from itself.

    def read_number_or_boolean(self, name: str) -> str:
        return self.read_number(_replace_boolean_text(f"CAST({name} AS STRING)"))

    def read_text(self, name: str) -> str:
        return f"COLLATE(CAST({name} AS STRING), '')"

    def read_time(self, name: str, column: Column) -> str:
        if column.kind == "datetime" and not column.time_zone:
            return f"CAST({name} AS DATETIME)"
        return super().read_time(name, column)

    def find_exceeded_limit(self, sql: str) -> str | None:
        if (byte_count := len(sql.encode())) <= _BIGQUERY_MAX_BYTES:
            return None
        return f"{byte_count:,} bytes, and BigQuery accepts {_BIGQUERY_MAX_BYTES:,}"


class Snowflake(Dialect):
    title = "Snowflake"
    supports_durations = False
    # There is no IS TRUE or IS FALSE.
    syntax = Dialect.syntax._replace(
        comparison_or_missing="COALESCE({comparison}, TRUE)",
        non_membership="COALESCE({value} NOT IN ({literals}), TRUE)",
        empty_non_membership="TRUE",
    )

    def normalize_identifier(self, name: str) -> object:
        return name

    def format_number(self, number: float) -> str:
        """Even with an exponent, an unquoted literal would be a fixed-point NUMBER."""
        return f"'{number!r}'::DOUBLE"

    def format_text(self, text: str) -> str:
        return _quote_with_backslashes(text)

    def format_time(self, threshold: float, column: Column) -> str:
        return _render_time_cast(threshold, column, "TIMESTAMP_NTZ", "TIMESTAMP_TZ")

    def read_number_or_boolean(self, name: str) -> str:
        # A BOOLEAN has no cast to DOUBLE, but a VARIANT that holds one has.
        return self.read_number(f"CAST({name} AS VARIANT)")

    def read_text(self, name: str) -> str:
        return f"COLLATE(CAST({name} AS VARCHAR), 'utf8')"


class SqlServer(Dialect):
    title = "SQL Server"
    double_type = "FLOAT"
    supports_durations = False
    # A predicate is not a value, so a nullable test is the integer 1, 0 or NULL.
    syntax = ConditionSyntax(
        booleans=("0", "1"),
        coalesce="COALESCE({tests}, {default}) = 1",
        comparison_or_missing="({comparison} OR {value} IS NULL)",
        membership="{value} IN ({literals})",
        empty_membership="1 = 0",
        non_membership="({value} NOT IN ({literals}) OR {value} IS NULL)",
        empty_non_membership="1 = 1",
        nullable_membership="CASE WHEN {accepted} THEN 1 WHEN {rejected} THEN 0 END",
    )

    def quote_identifier(self, name: str) -> str:
        # sqlcmd substitutes $(variable) before the server parses.
        if not 0 < len(name) <= 128 or _CONTROL.search(name) or "$(" in name:
            raise self._make_identifier_error(name)
        return f"[{name.replace(']', ']]')}]"

    def normalize_identifier(self, name: str) -> object:
        return name.lower().rstrip(" ")

    def format_number(self, number: float) -> str:
        if math.isinf(number) or 0 < abs(number) < sys.float_info.min:
            raise ValueError(f"SQL Server's FLOAT cannot hold the model's value {number}.")
        return super().format_number(number)

    def format_text(self, text: str) -> str:
        literal = f"N{_quote(text)}"
        escaped = re.sub(
            r"[\x00-\x1f\x7f]|\$(?=\()", lambda match: f"' + NCHAR({ord(match[0])}) + N'", literal
        )
        return literal if escaped == literal else f"({escaped})"

    def format_category(self, text: str) -> str:
        return self.format_text(f"{text}|")

    def format_time(self, threshold: float, column: Column) -> str:
        return _render_time_cast(threshold, column, "DATETIME2", "DATETIMEOFFSET")

    def read_number(self, name: str) -> str:
        return self.cast_to_double(name)  # There is no NaN.

    def read_text(self, name: str) -> str:
        # Every collation ignores trailing spaces, so both operands end in "|".
        return f"(CAST({name} AS NVARCHAR(MAX)) + N'|') COLLATE Latin1_General_BIN2"

    def render_nullable_comparison(self, comparison: str) -> str:
        return f"CASE WHEN {comparison} THEN 1 WHEN NOT ({comparison}) THEN 0 END"

    def find_exceeded_limit(self, sql: str) -> str | None:
        if (count := len(_SQL_SERVER_OPERAND.findall(sql))) <= _SQL_SERVER_MAX_OPERANDS:
            return None
        return (
            f"{count:,} identifiers and constants, and SQL Server accepts "
            f"{_SQL_SERVER_MAX_OPERANDS:,}"
        )


def _render_time_cast(threshold: float, column: Column, naive_type: str, zoned_type: str) -> str:
    sql_type = "DATE" if column.kind == "date" else zoned_type if column.time_zone else naive_type
    return f"CAST({_quote_time(threshold, column)} AS {sql_type})"


def _replace_boolean_text(text: str) -> str:
    """Text is the one type that both booleans and numbers can be cast to."""
    return f"REPLACE(REPLACE({text}, 'true', '1'), 'false', '0')"


def _quote_with_backslashes(text: str) -> str:
    return f"'{_CONTROL.sub(_escape_code_point, _escape_with_backslashes(text))}'"


def _escape_with_backslashes(text: str) -> str:
    return text.replace("\\", "\\\\").replace("'", "\\'")


DIALECTS: dict[str, Dialect] = {
    "sqlite": Sqlite(),
    "duckdb": DuckDb(),
    "postgres": Postgres(),
    "mysql": MySql(),
    "spark": Spark(),
    "bigquery": BigQuery(),
    "snowflake": Snowflake(),
    "sqlserver": SqlServer(),
}
