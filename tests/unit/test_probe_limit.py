"""A docker or ssh client that never answers does not hold up verify."""

import sys

from pibox.system.exec import Exec
from pibox.system.machine import Machine
from pibox.verify import probe


def test_a_stuck_client_is_ended_at_the_time_limit(monkeypatch):
    monkeypatch.setattr(probe, "TIME_LIMIT", 0)
    answers_late = probe.Subject(
        Exec(Machine(), [sys.executable, "-c", "import time; time.sleep(20); print(1)"]), uid=1000, gid=1000
    )
    with probe.probing(answers_late) as started:
        assert started.output({}).read() == b""
