"""The sections of docs/benchmarks.md: one per suite, labeled with its commit and machine."""

from __future__ import annotations

import platform
import re
import subprocess
from collections.abc import Collection, Iterable, Iterator, Sequence
from importlib import metadata
from pathlib import Path

from bench.libraries import count_usable_cores
from bench.markdown import Table, iter_table_lines

REPOSITORY_ROOT = Path(__file__).parents[1]
PAGE = REPOSITORY_ROOT / "docs" / "benchmarks.md"
_CPU_INFO = Path("/proc/cpuinfo")


def describe_commit(repository: Path = REPOSITORY_ROOT) -> str:
    """Return the commit's hash, marked if the measured source differs from it."""

    def run_git(*arguments: str) -> str:
        return subprocess.check_output(["git", *arguments], cwd=repository, text=True).strip()

    is_modified = run_git("status", "--porcelain", "--", "bench", "gputree", "kernels")
    return run_git("rev-parse", "--short", "HEAD") + (" (modified)" if is_modified else "")


def _get_cpu_model() -> str:
    model = re.search(r"model name\s*: (.+)", _CPU_INFO.read_text() if _CPU_INFO.exists() else "")
    return model[1] if model else platform.machine()


def describe_environment(packages: Collection[str]) -> str:
    """Return the commit, the machine, and the versions of those `packages` that are installed."""
    versions = {
        package.name.replace("_", "-").removesuffix("-cpu"): package.version
        for package in metadata.distributions()
    }
    parts = [
        f"Commit {describe_commit()}",
        f"{count_usable_cores()} cores of {_get_cpu_model()}",
        f"Python {platform.python_version()}",
        *(f"{name} {versions[name]}" for name in packages if name in versions),
    ]
    return ", ".join(parts)


def iter_section_lines(title: str, environment: str, tables: Iterable[Table]) -> Iterator[str]:
    yield from (f"## {title}", "", f"*{environment}.*", "")
    for table in tables:
        yield from (table.note, "")
        yield from iter_table_lines(table)
        yield ""


def publish_section(
    title: str, environment: str, tables: Iterable[Table], is_complete: bool
) -> None:
    """Print each row as it is measured. Write the section to the page if it `is_complete`."""
    lines = []
    for line in iter_section_lines(title, environment, tables):
        print(line, flush=True)
        lines.append(line)
    if is_complete:
        write_section(PAGE, lines)


def write_section(path: Path, lines: Sequence[str]) -> None:
    """Replace the section whose heading is `lines[0]`, or append it if `path` has none."""
    sections = re.split(r"^(?=## )", path.read_text(encoding="utf-8"), flags=re.MULTILINE)
    by_heading = {section.partition("\n")[0]: section for section in sections}
    by_heading[lines[0]] = "\n".join(lines)
    text = "\n\n".join(section.rstrip() for section in by_heading.values())
    path.write_text(text + "\n", encoding="utf-8")
