import shutil
import subprocess
import sys
import threading
from pathlib import Path

import pytest
from backends import Backend, Counted, hanging, ids, spans
from support import eventually, free_port

from evaltrace._errors import InputError
from evaltrace.exporters import Otlp, Spool, _drain

SAMPLE = Path(__file__).parent / "samples" / "spool-v1.batch"


def files():
    return sorted(Path("spool").rglob("*.batch"))


@pytest.fixture
def port():
    return free_port()


def leave_behind(port, *batches):
    for batch in batches:
        outbox = Counted([f"http://127.0.0.1:{port}"], literal=b"never found", spool="spool")
        outbox.submit(batch)
        assert not outbox.close(60)  # Spooled is not delivered.
        assert outbox.dropped == {}


def restart(port, behave=lambda payload: None):
    with Backend(behave, port=port) as backend, Counted([backend.url], spool="spool") as outbox:
        outbox.flush(60)
    return backend.records(), outbox.dropped


def test_nothing_is_lost_across_an_outage_and_restarts(port):
    made = spans(30)
    leave_behind(port, made[:10], made[10:20], made[20:])
    assert {path.parent.stat().st_mode & 0o777 for path in files()} == {0o700}
    arrived, dropped = restart(port)
    assert ([span.span_id for span in arrived], dropped, files()) == (ids(made), {}, [])


def test_an_outage_longer_than_memory_allows_loses_nothing(port):
    made = spans(60, text="x" * 1000)
    with Counted([f"http://127.0.0.1:{port}"], spool="spool", max_bytes=15_000) as outbox:
        for start in range(0, 60, 10):
            outbox.submit(made[start : start + 10])
            eventually(lambda: outbox.room() == 15_000)
        assert not outbox.flush(0.05)
        with Backend(port=port) as backend:
            assert outbox.flush(60)
    assert (ids(backend.records()), files()) == (ids(made), [])


def test_a_living_process_keeps_its_files_and_a_killed_one_does_not(port):
    script = f"""
import sys; sys.path.append({str(Path(__file__).parent.parent)!r})
from backends import Counted, spans
Counted(["http://127.0.0.1:{port}"], spool="spool").submit(spans(7))
sys.stdin.read()
"""
    with subprocess.Popen([sys.executable, "-c", script], stdin=subprocess.PIPE, stderr=subprocess.DEVNULL) as other:
        try:
            before = eventually(files, 60)
            assert Counted([f"http://127.0.0.1:{port}"], spool="spool").close(60)
            assert files() == before
        finally:
            other.kill()
    assert len(restart(port)[0]) == 7


def test_a_busy_process_takes_over_from_one_that_ended_after_it_began(port, monkeypatch):
    monkeypatch.setattr(_drain, "ADOPT_SECONDS", 0.2)
    with Counted([f"http://127.0.0.1:{port}"], spool="spool") as outbox:
        leave_behind(port, left := spans(3))
        with Backend(port=port) as backend:
            eventually(lambda: outbox.submit(spans(1)) or set(ids(left)) <= set(ids(backend.records())))


def test_a_backend_that_is_only_slow_fills_the_spool_and_not_memory():
    turns = threading.Semaphore(0)
    with Backend(lambda payload: turns.acquire(timeout=60) and None) as backend:
        with Counted([Otlp(backend.url, timeout_seconds=600)], spool="spool", max_bytes=15_000) as outbox:
            outbox.submit(first := spans(1))
            eventually(lambda: backend.attempts)
            outbox.submit(rest := spans(10, text="x" * 1000))
            turns.release()
            eventually(lambda: files() and outbox.room() == 15_000)
            turns.release()
            assert outbox.flush(60)
        assert ids(backend.records()) == ids(first + rest)


def test_a_request_in_flight_at_close_is_spooled():
    with hanging() as backend:
        outbox = Counted([Otlp(backend.url, timeout_seconds=600)], spool="spool")
        outbox.submit(spans(4))
        eventually(lambda: backend.attempts)
        assert not outbox.close(0.05)
    assert (outbox.dropped, [path.name[20:] for path in files()]) == ({}, ["-4.batch"])


def test_the_spool_is_bounded_and_the_rest_is_counted(port):
    outbox = Counted([f"http://127.0.0.1:{port}"], spool=Spool("spool", max_bytes=30_000))
    outbox.submit(kept := spans(10, text="x" * 2000))
    eventually(files)
    outbox.submit(spans(10, text="x" * 2000))
    assert not outbox.close(0.3)
    assert sum(path.stat().st_size for path in files()) <= 30_000
    assert (outbox.dropped, ids(restart(port)[0])) == ({"disk": 10}, ids(kept))


def test_a_spool_that_cannot_be_written_falls_back_on_memory(port, caplog):
    with Counted([f"http://127.0.0.1:{port}"], spool="spool") as outbox:
        Path("spool").rmdir()
        Path("spool").touch()
        outbox.submit(made := spans(5))
        eventually(lambda: "cannot write to the spool" in caplog.text)
        with Backend(port=port) as backend:
            assert outbox.flush(60)
    assert ids(backend.records()) == ids(made)


def test_an_unusable_folder_is_refused_at_the_start():
    Path("spool").touch()
    with pytest.raises(InputError, match="spool: cannot keep a spool in it"):
        Counted([], spool="spool")


def test_a_damaged_file_is_counted_and_the_rest_sent(port):
    leave_behind(port, spans(3), sound := spans(2))
    files()[0].write_bytes(files()[0].read_bytes()[:-5])
    arrived, dropped = restart(port)
    assert (ids(arrived), dropped, files()) == (ids(sound), {"disk": 3}, [])


def test_a_spooled_batch_is_split_on_413(port):
    leave_behind(port, made := spans(9))
    arrived, dropped = restart(port, lambda payload: (413, {}, b"") if len(payload.records()) > 2 else None)
    assert (ids(arrived), dropped, files()) == (ids(made), {}, [])


def test_a_literal_added_to_the_policy_since_is_withheld(port):
    leave_behind(port, [*(clean := spans(4)), *spans(1, note="SYNTHETIC_CARD_SENTINEL")])
    arrived, dropped = restart(port)
    assert (ids(arrived), dropped) == (ids(clean), {"literal": 1})


def test_one_backend_never_gets_what_was_spooled_for_another(port):
    leave_behind(port, spans(3))
    with Backend(port=port) as backend, Counted([f"{backend.url}/other"], spool="spool") as outbox:
        assert outbox.flush(60)
    assert (backend.payloads, len(files())) == ([], 1)


def test_a_version_1_file_is_read(port):
    leave_behind(port, spans(1))
    shutil.copy(SAMPLE, files()[0])
    assert [(span.name, span.attributes) for span in restart(port)[0]] == [("sample", {"order": 7})]


def test_a_file_of_a_newer_version_is_left_alone(port, caplog):
    leave_behind(port, spans(1))
    files()[0].write_bytes(SAMPLE.read_bytes().replace(b"spool 1", b"spool 2"))
    assert (restart(port), len(files())) == (([], {}), 1)
    assert "a newer evaltrace wrote this spool file" in caplog.text
