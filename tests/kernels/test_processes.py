"""Interrupts, forks, threads, the disk cache and imports, mostly in subprocesses."""

import os
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor

import pytest

from reference import TASKS, assert_same_tree, make_random_problem, parametrize_modes

pytestmark = parametrize_modes

# Long enough to compile on a busy machine. It only keeps a deadlock from hanging the suite.
TIMEOUT_SECONDS = 240
PARALLEL_ROW_COUNT = 100_000

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs fork and POSIX signals")


def run_script(script, mode, **environment):
    """Return the output of `script` in a new interpreter with `mode` and the reference helpers."""
    prelude = (
        "from reference import Problem, assert_optimal_tree, assert_same_tree\n"
        "from reference import make_random_problem\n"
        f"mode = {mode!r}\n"
    )
    process = subprocess.run(
        [sys.executable, "-c", prelude + textwrap.dedent(script)],
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)} | environment,
        capture_output=True,
        text=True,
        timeout=TIMEOUT_SECONDS,
    )
    assert process.returncode == 0, process.stderr
    return process.stdout.strip()


@posix_only
def test_ctrl_c_stops_a_long_fit_and_the_next_fit_works(mode):
    script = f"""
        import os, signal, threading
        import numpy as np

        # A shell that starts the tests in the background has them ignore the signal.
        signal.signal(signal.SIGINT, signal.default_int_handler)
        problem = make_random_problem("gini-2", n_rows={PARALLEL_ROW_COUNT})
        before = problem.fit(n_jobs=2, **mode)

        # Alternating labels split off one value per level, so the fit outlasts the timer.
        value = np.arange(4_000_000) % 60_000
        slow_problem = Problem(np.column_stack([value, value]).astype(np.float32), value % 2)
        threading.Timer(0.7, os.kill, (os.getpid(), signal.SIGINT)).start()
        try:
            slow_problem.fit(n_jobs=2, **mode)
        except KeyboardInterrupt:
            print("interrupted")
        assert_same_tree(problem.fit(n_jobs=2, **mode), before)
    """
    assert run_script(script, mode) == "interrupted"


@posix_only
def test_fit_works_in_a_child_forked_after_a_fit(mode):
    script = f"""
        import multiprocessing

        problem = make_random_problem("gini-2", n_rows={PARALLEL_ROW_COUNT})
        before = problem.fit(n_jobs=2, **mode)

        def fit_again():
            model = problem.fit(n_jobs=2, **mode)
            assert_same_tree(model, before)
            assert (model.predict(problem.X) == before.predict(problem.X)).all()

        child = multiprocessing.get_context("fork").Process(target=fit_again, daemon=True)
        child.start()
        child.join({TIMEOUT_SECONDS // 2})
        fit_again()
        print("child exit code", child.exitcode)
    """
    assert run_script(script, mode) == "child exit code 0"


def test_concurrent_fits_equal_sequential_fits(mode):
    problems = [
        make_random_problem(task, seed, n_rows=PARALLEL_ROW_COUNT, has_missing=True)
        for seed, task in enumerate(TASKS)
    ]

    def fit(index):
        return problems[index].fit(max_depth=8, n_jobs=1 + index % 3, **mode)

    with ThreadPoolExecutor(4) as threads:
        models = list(threads.map(fit, range(len(problems)), timeout=TIMEOUT_SECONDS))
    for index, model in enumerate(models):
        assert_same_tree(model, fit(index))


@pytest.mark.slow
def test_disk_cache_is_reused_and_keyed_by_criterion(tmp_path, mode):
    def fit_in_a_new_process(*tasks):
        """Return the modification time of each cache file after the fits."""
        script = f"""
            for task in {tasks}:
                problem = make_random_problem(task, n_rows=300)
                assert_optimal_tree(problem.fit(**mode), problem)
        """
        run_script(script, mode, NUMBA_CACHE_DIR=str(tmp_path))
        return {path: path.stat().st_mtime_ns for path in tmp_path.glob("gputree/*")}

    assert fit_in_a_new_process("gini-2")
    after_both = fit_in_a_new_process("entropy-2")
    assert fit_in_a_new_process("entropy-2", "gini-2") == after_both


@pytest.mark.parametrize("device", ["cpu", "auto"])
def test_small_cpu_fit_imports_no_gpu_module(device, mode):
    script = f"""
        import sys

        class RecordImports:
            # Sees the attempt even where the package is not installed.
            def find_spec(self, name, path, target=None):
                attempted.add(name)

        attempted = set()
        sys.meta_path.insert(0, RecordImports())
        problem = make_random_problem("gini-2")
        problem.fit(device={device!r}, **mode).predict(problem.X)
        print(sorted({{"cupy", "numba.cuda"}} & (attempted | set(sys.modules))))
    """
    assert run_script(script, mode) == "[]"
