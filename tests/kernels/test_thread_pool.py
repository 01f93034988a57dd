"""The thread pool runs each task once, and keeps working after the main thread has exited."""

import os
import subprocess
import sys
import threading
import time

import pytest

from gputree_kernels.backends.cpu import pool

LAZY_IMPORT_AFTER_MAIN_THREAD = """
import threading
import gputree

def fit_model():
    threading.main_thread().join()
    gputree.DecisionTreeClassifier().fit([[0.0], [1.0]], [0, 1]).predict([[0.0]])
    print("finished")

threading.Thread(target=fit_model).start()
"""
FIT_AFTER_MAIN_THREAD = """
import threading
from ensemble_data import assert_same_ensemble, make_ensemble_data
from gputree import RandomForestRegressor
from gputree_kernels.backends.cpu.pool import parallel_for

def fit_models():
    threading.main_thread().join()
    barrier = threading.Barrier(2, timeout=60)  # Passes only if two threads run at once.
    parallel_for(lambda task, worker_id: barrier.wait(), range(2), 2)
    X, y = make_ensemble_data(30_000)
    forests = [RandomForestRegressor(4, max_depth=4, random_state=0, n_jobs=n) for n in (2, 1)]
    assert_same_ensemble(*(forest.fit(X, y) for forest in forests))
    assert (forests[0].predict(X) == forests[1].predict(X)).all()
    print("finished")

threading.Thread(target=fit_models).start()
"""


class RacyTasks(list):
    """Its iterator repeats items when threads share it, as built-in ones can without the GIL."""

    def __iter__(self):
        self.position = 0
        return self

    def __next__(self):
        position = self.position
        time.sleep(0)
        self.position = position + 1
        if position >= len(self):
            raise StopIteration
        return self[position]


def test_each_task_runs_once_and_each_worker_id_has_one_thread():
    calls = []

    def record_call(task, worker_id):
        time.sleep(0)
        calls.append((task, worker_id, threading.get_ident()))

    pool.parallel_for(record_call, RacyTasks(range(2000)), 8)
    tasks, worker_ids, threads = zip(*calls, strict=True)
    assert sorted(tasks) == list(range(2000))
    assert len(set(zip(worker_ids, threads, strict=True))) == len(set(worker_ids))


def test_an_error_in_a_worker_thread_reaches_the_caller():
    barrier = threading.Barrier(2, timeout=60)

    def fail_in_worker(task, worker_id):
        barrier.wait()
        if worker_id:
            raise KeyError(task)

    with pytest.raises(KeyError):
        pool.parallel_for(fail_in_worker, range(2), 2)


def test_the_caller_runs_every_task_if_no_thread_can_start(monkeypatch):
    def raise_runtime_error(*arguments):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(pool, "_get_pool", raise_runtime_error)
    monkeypatch.setattr(threading.Thread, "start", raise_runtime_error)
    calls = []
    pool.parallel_for(lambda *arguments: calls.append(arguments), range(3), 3)
    assert calls == [(0, 0), (1, 0), (2, 0)]


@pytest.mark.parametrize(
    "script", [FIT_AFTER_MAIN_THREAD, LAZY_IMPORT_AFTER_MAIN_THREAD], ids=["fit", "lazy_import"]
)
def test_fit_finishes_in_a_thread_that_outlives_the_main_thread(script):
    process = subprocess.run(
        [sys.executable, "-c", script],
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert (process.returncode, process.stdout.strip()) == (0, "finished"), process.stderr
