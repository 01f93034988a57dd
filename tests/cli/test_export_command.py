"""`gputree export` for ensembles, ONNX and Treelite."""

import sys
from pathlib import Path

import pytest

import gputree
from gputree.cli.commands.export import run_export
from model_files.make import DIRECTORIES
from test_command_line import get_cli_error, run_cli

FOREST, BOOSTER, BINNER, C45, TREE = (
    DIRECTORIES[2] / f"{kind}.gpt"
    for kind in ("forest_classifier", "boosting_regressor", "binner", "c45", "command_line")
)
MODELS = pytest.mark.parametrize("path", [TREE, FOREST, BOOSTER], ids=lambda path: path.stem)


@pytest.fixture(autouse=True)
def use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@MODELS
def test_onnx_file_equals_to_onnx(path):
    onnx = pytest.importorskip("onnx")
    run_cli("export", path, "-o", "model.onnx")
    assert onnx.load("model.onnx") == gputree.load(path).to_onnx()


@MODELS
def test_treelite_file_equals_to_treelite(path):
    treelite = pytest.importorskip("treelite")
    run_cli("export", path, "-o", "model.tl")
    expected = gputree.load(path).to_treelite().dump_as_json()
    assert treelite.Model.deserialize("model.tl").dump_as_json() == expected


def test_binary_format_on_standard_output_with_dtype():
    treelite = pytest.importorskip("treelite")
    result = run_cli("export", TREE, "-f", "treelite", "--dtype", "float32")
    assert treelite.Model.deserialize_bytes(result.stdout_bytes).input_type == "float32"


def test_binary_format_is_not_written_to_a_terminal(monkeypatch):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    with pytest.raises(ValueError, match="onnx format is binary"):
        run_export(TREE, "onnx", {}, None)


def test_ensemble_text_formats_equal_export():
    model = gputree.load(FOREST)
    for format in ("json", "python", "sql"):
        assert (
            run_cli("export", FOREST, "-f", format).stdout.strip() == model.export(format).strip()
        )
    run_cli("export", FOREST, "--dialect", "snowflake", "--label", "low", "-o", "model.sql")
    expected = model.export("sql", dialect="snowflake", result="probability", label="low")
    assert Path("model.sql").read_text(encoding="utf-8").strip() == expected


@pytest.mark.parametrize(
    ("path", "arguments", "message"),
    [
        (FOREST, "", "one of json, python, sql, onnx, treelite"),
        (FOREST, "-f onnx --dialect duckdb", "accepts only --dtype"),
        (FOREST, "-f json --dtype float32", "no option 'dtype'"),
        (BINNER, "-f treelite", "A TreeBinner has no treelite export"),
    ],
)
def test_invalid_request_prints_one_line(path, arguments, message):
    assert message in get_cli_error("export", path, *arguments.split())


def test_rejected_model_writes_no_file():
    pytest.importorskip("onnx")
    assert "missing='fractional'" in get_cli_error("export", C45, "-o", "model.onnx")
    assert not list(Path().iterdir())


def test_missing_package_prints_one_line(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnx", None)
    assert "onnx extra" in get_cli_error("export", TREE, "-o", "model.onnx")
