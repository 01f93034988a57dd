"""`gputree compile`, and the modules that short commands import."""

import os
import subprocess
import sys
from types import SimpleNamespace

import numpy as np

from gputree.cli.commands import compile as compile_command
from gputree_kernels.jit import compile_for_cpu
from test_command_line import LOANS, get_cli_error, run_cli

RUN_AND_LIST_MODULES = """
import sys
from gputree.cli.app import app
for arguments in sys.argv[1:]:
    app(arguments.split("|"), standalone_mode=False)
print(*sys.modules)
"""


def add_first_two(values):
    return values[0] + values[1]


def run_sample_kernel(device):
    kernel = compile_for_cpu(add_first_two)
    assert (device, kernel(np.array([2, 3]))) == ("cpu", 5)
    return kernel


def compile_sample_kernel(device):
    run_sample_kernel(device)


def test_fit_and_predict_import_neither_sklearn_metrics_nor_scipy_stats(tmp_path):
    commands = []
    for model in ("tree", "boosting"):
        commands.append(f"fit|{LOANS}|-t|defaulted|--model|{model}|-o|{model}.gpt")
        commands.append(f"predict|{model}.gpt|{LOANS}|-o|{model}.csv")
    process = subprocess.run(
        [sys.executable, "-c", RUN_AND_LIST_MODULES, *commands],
        capture_output=True,
        text=True,
        check=True,
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
    )
    modules = set(process.stdout.splitlines()[-1].split())
    assert "sklearn.base" in modules
    assert not modules & {"sklearn.metrics", "scipy.stats"}


def test_compile_fills_the_cache_for_other_processes(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(compile_command, "SAMPLES", [compile_sample_kernel])
    assert "cpu: the kernels" in run_cli("compile", "--device", "cpu").stdout
    assert run_sample_kernel("cpu")._cache_hits


def test_compile_rejects_a_cache_directory_that_cannot_be_created(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "file"))
    assert "is not writable" in get_cli_error("compile")


def test_compile_runs_the_samples_on_the_cpu_and_on_each_gpu(monkeypatch):
    devices = []
    monkeypatch.setattr(
        compile_command, "run_samples", lambda name, **_: devices.append(name) or ()
    )
    monkeypatch.setattr(compile_command, "iter_gpus", lambda: [SimpleNamespace(name="cuda:0")])
    run_cli("compile")
    assert devices == ["cpu", "cuda:0"]

    monkeypatch.setattr(compile_command, "iter_gpus", list)
    assert "needs a usable GPU" in get_cli_error("compile", "--device", "cuda")
