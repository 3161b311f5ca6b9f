import io
import sys
import threading

from jitquant import progress


class Terminal(io.StringIO):
    def __init__(self):
        super().__init__()
        self.shows_step = threading.Event()

    def isatty(self):
        return True

    def write(self, text):
        if "Fitting" in text:
            self.shows_step.set()
        return super().write(text)


def test_a_terminal_is_updated_within_a_long_step(monkeypatch):
    monkeypatch.setattr(sys, "stderr", Terminal())
    monkeypatch.setattr(progress, "QUIET_SECONDS", 0)
    with progress.progress() as show:
        show("Fitting")
        assert sys.stderr.shows_step.wait(60)


def test_a_pipe_gets_nothing(monkeypatch, capsys):
    monkeypatch.setattr(progress, "QUIET_SECONDS", 0)
    with progress.progress() as show:
        show("Fitting")
    assert capsys.readouterr().err == ""
