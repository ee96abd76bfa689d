"""Times a job beside its peers, and prints a row for it."""

import gc
import time
import tomllib
from dataclasses import dataclass, field
from pathlib import Path

import jax
import numpy as np

ROOT = Path(__file__).parent.parent
SHAPES = tomllib.loads((ROOT / "configs" / "benchmarks" / "shapes.toml").read_text())
_BUDGET = 1.5  # seconds of repeats for each contestant
_HEADER = (
    "job",
    "jaxols ms",
    "first call s",
    "fastest peer",
    "peer ms",
    "speed-up",
    "read once ms",
    "peak MB",
    "agree",
    "note",
)


def _seconds(function):
    start = time.perf_counter()
    result = jax.block_until_ready(function())
    return time.perf_counter() - start, result


def _memory(name):
    return next(
        int(line.split()[1]) for line in Path("/proc/self/status").read_text().splitlines() if line.startswith(name)
    )


def peak_megabytes(function):
    """The most host memory that `function` adds to the process. Only Linux can tell."""
    try:
        import ctypes

        gc.collect()
        ctypes.CDLL(None).malloc_trim(0)
        Path("/proc/self/clear_refs").write_text("5")
    except (OSError, AttributeError, TypeError):
        return None
    before = _memory("VmRSS")
    jax.block_until_ready(function())
    return (_memory("VmHWM") - before) / 1024


def race(**contestants):
    """The best warm time of each, its first call's time and its answer. They take turns, so noise hits all alike."""
    first = {name: _seconds(function) for name, function in contestants.items()}
    warm = {name: [] for name in contestants}
    for _ in range(8):
        for name, function in contestants.items():
            for _ in range(4):  # several in a row, as the last contestant's threads spin for a while
                if sum(warm[name]) < _BUDGET or len(warm[name]) < 2:
                    warm[name].append(_seconds(function)[0])
    return {name: (min(warm[name]), *first[name]) for name in contestants}


def agree(ours, theirs, tolerance=1e-6):
    """Whether the peer's arrays, which may be fewer, equal ours.

    We must have a value wherever the peer has one, but for what the job masks as having no right answer.
    """
    for a, b in zip(ours, theirs, strict=False):
        masked = np.ma.getmaskarray(a)[: len(b)] if np.ma.isMaskedArray(a) else False
        a, b = np.asarray(a, float)[: len(b)], np.asarray(b, float)
        if a.shape != b.shape or not (known := np.isfinite(b) & ~np.asarray(masked)).any():
            return False
        if not np.allclose(a[known], b[known], tolerance, tolerance * np.median(np.abs(b[known])) + 1e-12):
            return False
    return True


@dataclass
class Row:
    job: str
    seconds: float
    first: float | None = None
    peer: str = ""
    peer_seconds: float | None = None
    read: float | None = None
    peak: float | None = None
    agrees: bool | None = None
    note: str = ""
    peers: dict = field(default_factory=dict)

    @property
    def speed_up(self):
        return self.peer_seconds and self.peer_seconds / self.seconds

    def __str__(self):
        def number(value, scale=1):
            return "" if value is None else f"{value * scale:,.{2 if value * scale < 10 else 0}f}"

        cells = [self.job, number(self.seconds, 1e3), number(self.first), self.peer, number(self.peer_seconds, 1e3)]
        cells += [number(self.speed_up), number(self.read, 1e3), number(self.peak)]
        return line([*cells, {None: "", True: "yes", False: "NO"}[self.agrees], self.note])


def line(cells):
    return "| " + " | ".join(cells) + " |"


def header():
    return line(_HEADER) + "\n" + line(["---"] * len(_HEADER))


@dataclass
class Peer:
    """`run` is timed; `answer` turns its result into arrays in our order. It does `share` of the job."""

    run: object
    answer: object = None
    share: float = 1.0


def compare(job, ours, peers=None, read=None, answer=None, tolerance=1e-6):
    """A row for `ours`, whose result `answer` turns into arrays: coefficients first, then errors and p-values."""
    peers = {name: p if isinstance(p, Peer) else Peer(p) for name, p in (peers or {}).items()}
    others = {name: peer.run for name, peer in peers.items()} | ({"read": read} if read else {})
    results = race(ours=ours, **others)
    seconds, first, result = results["ours"]
    row = Row(job, seconds, first, read=results["read"][0] if read else None, peak=peak_megabytes(ours))
    if peers:
        mine = answer(result) if answer else result
        row.peers = {name: results[name][0] / peer.share for name, peer in peers.items()}
        row.peer = min(row.peers, key=row.peers.get)
        row.peer_seconds = row.peers[row.peer]
        row.agrees = all(agree(mine, (p.answer or tuple)(results[name][2]), tolerance) for name, p in peers.items())
        row.note = ", ".join(f"{t / seconds:,.1f}× {name}" for name, t in row.peers.items() if name != row.peer)
    return row


def noted(row, note):
    row.note = ", ".join(filter(None, [row.note, note]))
    return row
