import signal
from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from stockade.run import jobs


@pytest.mark.parametrize(
    ("stops", "suspended"),
    [([signal.SIGTTIN], 0), ([signal.SIGTSTP], 1), ([signal.SIGTTOU, signal.SIGTTOU], 1)],
)
def test_a_read_that_crosses_fg_does_not_stop_the_job(monkeypatch, stops, suspended):
    sent, killed, looks = [], [], iter([None, *stops])
    monkeypatch.setattr(jobs.signal, "signal", lambda *_: None)
    monkeypatch.setattr(jobs.os, "kill", lambda *arguments: killed.append(arguments))
    job = SimpleNamespace(
        stopped_by=lambda: next(looks),
        bring_to_foreground=lambda: None,
        send_signal=lambda number, **_: sent.append(number),
    )
    terminal = SimpleNamespace(
        streams=[0, 1, 2],
        held=False,
        ours_alone=lambda: False,
        in_foreground=lambda: True,
        hold=lambda: setattr(terminal, "held", True),
        release=lambda: setattr(terminal, "held", False),
    )
    with ExitStack() as stack:
        control = jobs.JobControl(job, terminal, stack)
        for _ in range(1 + len(stops)):
            control.attend(set(), relay=False)
    assert len(killed) == suspended
    assert sent == [signal.SIGCONT] * (1 + len(stops))
