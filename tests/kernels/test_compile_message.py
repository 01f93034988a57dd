"""Slow compilation writes one message, on a terminal or in a notebook."""

import gc
import io
import sys
import threading

import pytest

from gputree_kernels import compile_scope
from gputree_kernels.compile_scope import MESSAGE, CompileNotifier, enter_compile_scope

TIMEOUT_SECONDS = 60


class FakeStderr(io.StringIO):
    def __init__(self, is_terminal):
        super().__init__()
        self.is_terminal, self.was_written = is_terminal, threading.Event()

    def isatty(self):
        return self.is_terminal

    def write(self, text):
        self.was_written.set()
        return super().write(text)


def install_fakes(monkeypatch, *, is_terminal, delay_seconds):
    monkeypatch.setattr(sys, "stderr", stderr := FakeStderr(is_terminal))
    monkeypatch.setattr(compile_scope, "notifier", CompileNotifier(delay_seconds))
    monkeypatch.setattr(compile_scope, "MAX_GAP_SECONDS", TIMEOUT_SECONDS)
    return stderr


@pytest.mark.parametrize("is_notebook", [False, True])
def test_message_is_written_during_compilation_once_per_series(is_notebook, monkeypatch):
    stderr = install_fakes(monkeypatch, is_terminal=not is_notebook, delay_seconds=0)
    if is_notebook:
        monkeypatch.setitem(sys.modules, "ipykernel", sys)
    for _ in range(3):
        with enter_compile_scope(), enter_compile_scope():
            assert stderr.was_written.wait(TIMEOUT_SECONDS)
    assert stderr.getvalue() == MESSAGE

    monkeypatch.setattr(compile_scope, "MAX_GAP_SECONDS", -1)
    stderr.was_written.clear()
    with enter_compile_scope():
        assert stderr.was_written.wait(TIMEOUT_SECONDS)
    assert stderr.getvalue() == 2 * MESSAGE


@pytest.mark.parametrize(("is_terminal", "delay_seconds"), [(False, 0), (True, TIMEOUT_SECONDS)])
def test_no_message_in_a_log_or_before_the_delay(is_terminal, delay_seconds, monkeypatch):
    stderr = install_fakes(monkeypatch, is_terminal=is_terminal, delay_seconds=delay_seconds)
    with enter_compile_scope():
        assert not stderr.was_written.wait(0.05)
    assert not stderr.getvalue()


def test_garbage_collection_is_restored_after_an_error():
    with pytest.raises(KeyboardInterrupt), enter_compile_scope():
        assert not gc.isenabled()
        raise KeyboardInterrupt
    assert gc.isenabled()
