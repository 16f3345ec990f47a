"""How the workers of one server find each other: a private folder, which lasts as long as they or their master."""

import contextlib
import hashlib
import os
import shutil
import stat
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

_FORKED_WITHOUT_EXEC = 0x40  # PF_FORKNOEXEC, in the flags of /proc/PID/stat.


def lock(descriptor: int, mode: str) -> bool:
    """`flock` with the named flags. The kernel frees such a lock however its holder dies."""
    import fcntl

    try:
        fcntl.flock(descriptor, sum(getattr(fcntl, f"LOCK_{flag}") for flag in mode.split()))
    except BlockingIOError:
        return False
    return True


@contextlib.contextmanager
def _opened(folder: Path) -> Iterator[int]:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        yield descriptor
    finally:
        lock(descriptor, "UN")  # A child forked meanwhile would keep the lock.
        os.close(descriptor)


def master() -> int | None:
    """The process that made this one as its worker, if there is one."""
    if (multiprocessing := sys.modules.get("multiprocessing")) and multiprocessing.parent_process():
        return os.getppid()
    try:
        forked = bool(int(Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()[6]) & _FORKED_WITHOUT_EXEC)
    except (OSError, ValueError, IndexError):
        forked = False
    if forked or "uwsgi" in sys.modules:
        return os.getppid()
    # Where the kernel does not tell, gunicorn's workers are known by the function that they run under.
    frame = sys._getframe().f_back
    while frame and not (frame.f_code.co_name == "spawn_worker" and frame.f_globals["__name__"] == "gunicorn.arbiter"):
        frame = frame.f_back
    return os.getppid() if frame else None


def _alive(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except OSError as error:
        return isinstance(error, PermissionError)
    return True


def _home() -> Path:
    if sys.platform == "win32":
        raise OSError("workers cannot share counts on Windows")
    home = Path(tempfile.gettempdir()) / f"evaltrace-metrics-{os.getuid()}"
    home.mkdir(mode=0o700, exist_ok=True)
    found = home.lstat()
    if not stat.S_ISDIR(found.st_mode) or found.st_uid != os.getuid() or found.st_mode & 0o077:
        raise PermissionError(f"{home} is not a private folder of this user")
    return home


def _network() -> int:
    """Two containers can share a temporary folder and still have a port each."""
    try:
        return Path("/proc/self/ns/net").stat().st_ino
    except OSError:
        return 0


class Group:
    """Membership, held as a shared lock on the folder. A forked child inherits it."""

    def __init__(self, *identity: object) -> None:
        home, own_master = _home(), master()
        self.folder = home / hashlib.sha256(repr((*identity, _network())).encode()).hexdigest()[:24]
        with _opened(home) as door:
            lock(door, "EX")
            self._sweep(own_master)
            self.folder.mkdir(exist_ok=True)
            if own_master:
                (self.folder / "master").write_text(str(own_master))
            self._membership = os.open(self.folder, os.O_RDONLY)
            lock(self._membership, "SH")

    def leave(self) -> None:
        os.close(self._membership)
        with contextlib.suppress(OSError), _opened(self.folder.parent) as door:
            lock(door, "EX")
            self._sweep(master())

    def _sweep(self, own_master: int | None) -> None:
        """Removes folders with no member, unless the master lives: all its workers may be restarting."""
        for folder in self.folder.parent.iterdir():
            with contextlib.suppress(OSError), _opened(folder) as descriptor:
                if not lock(descriptor, "EX NB"):
                    continue
                try:
                    pid = int((folder / "master").read_text())
                except (OSError, ValueError):
                    pid = 0
                if not (pid == own_master if folder == self.folder else pid and _alive(pid)):
                    shutil.rmtree(folder)
