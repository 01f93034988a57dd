"""The documentation's examples run and print the output shown, and its links resolve.

A code block is `python`, `sh`, or `text`, which holds the complete output of the preceding block. A
page's blocks run in order, in one namespace and in a directory that contains only `examples/`.
"""

import re
import shlex
import shutil
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

from gputree.cli.app import app

ROOT = Path(__file__).parents[1]
README, RECIPES = ROOT / "README.md", ROOT / "docs" / "recipes.md"
PAGES = [README, *sorted((ROOT / "docs").glob("*.md"))]
# These commands install packages or run this test suite.
SKIPPED_COMMANDS = ("pip install ", "make ")

parametrize_pages = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def run_commands(script):
    for line in script.splitlines():
        arguments = shlex.split(line, comments=True)
        if not arguments or line.startswith(SKIPPED_COMMANDS):
            continue
        assert arguments[0] == "gputree", f"No rule runs or exempts {line!r}."
        with pytest.raises(SystemExit) as exit_info:
            app(arguments[1:], prog_name="gputree")
        assert not exit_info.value.code, f"{line!r} failed."


@pytest.fixture
def run_page(tmp_path, monkeypatch, capsys):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)

    def run(page):
        namespace = {}
        for block in MarkdownIt().parse(page.read_text(encoding="utf-8")):
            if block.tag != "code":
                continue
            location, stdout = f"{page.name}:{block.map[0] + 1}", capsys.readouterr().out
            if block.info == "python":
                source = "\n" * (block.map[0] + 1) + block.content  # For tracebacks' line numbers.
                exec(compile(source, page, "exec"), {} if page == RECIPES else namespace)
            elif block.info == "sh":
                run_commands(block.content)
            else:
                assert block.info == "text", f"{location} is a block of an unknown kind."
                assert stdout.rstrip() == block.content.rstrip(), f"{location} shows other output."

    return run


@pytest.mark.filterwarnings("ignore:The coefficients")  # A recipe documents this warning.
@parametrize_pages
def test_examples_run_and_print_the_documented_output(page, run_page):
    if page.name == "deployment.md":
        pytest.importorskip("onnxruntime")  # It has no build for Python 3.15.
    run_page(page)


def test_tree_svg_matches_the_readme_example(run_page):
    """To regenerate it, run the README's example and move `tree.svg` to docs/."""
    run_page(README)
    assert Path("tree.svg").read_bytes() == (ROOT / "docs" / "tree.svg").read_bytes()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("```python\nprint(1)\n```\n```text\n2\n```", "other output"),
        ("```text\n2\n```", "other output"),
        ("```\nprint(1)\n```", "unknown kind"),
        ("- Listed:\n  ```sql\n  SELECT 1\n  ```", "unknown kind"),
        ("    indented()", "unknown kind"),
        ("```sh\nls\n```", "No rule"),
        ("```sh\ngputree export absent.gpt\n```", "failed"),
    ],
)
def test_invalid_page_fails(run_page, text, message):
    page = Path("page.md")
    page.write_text(text)
    with pytest.raises(AssertionError, match=message):
        run_page(page)


def get_anchors(page):
    headings = re.findall(r"^#+ (.+)$", page.read_text(encoding="utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@parametrize_pages
def test_links_resolve(page):
    for link in re.findall(r"\]\((?!http)([^)\s]+)\)", page.read_text(encoding="utf-8")):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        assert not anchor or anchor in get_anchors(target), link


def test_readme_links_to_every_page():
    linked = re.findall(r"\]\(docs/([\w-]+\.md)", README.read_text(encoding="utf-8"))
    assert set(linked) == {page.name for page in PAGES[1:]}
