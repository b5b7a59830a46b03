"""Values and entries that break an order which the rest keep. Ascending and descending are both orders."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

from analysis.checks.places import mention, once
from sweeps.errors import Finding
from sweeps.grid import Entry, Sweep

LEAST_ENTRIES = 5  # fewer can be in order by chance

Span = tuple[int, int]


def check(sweep: Sweep) -> Iterator[Finding]:
    yield from once(finding for entry in sweep.entries for finding in _unordered(entry))
    curves: dict[object, list[Entry]] = {}
    for entry in sweep.entries:
        if entry.cell.concurrency:
            curves.setdefault(_curve(entry), []).append(entry)
    yield from once(finding for entries in curves.values() for finding in _out_of_place(entries))


def _unordered(entry: Entry) -> Iterator[Finding]:
    values = list(dict.fromkeys(entry.cell.concurrency))  # a repeat has a rule of its own
    ordered = sorted(values, reverse=values[:1] > values[-1:])
    if values != ordered:
        rising = ordered[0] < ordered[-1]
        before, after = next(pair for pair in pairwise(values) if (pair[0] < pair[1]) != rising)
        message = f"the concurrency list neither ascends nor descends: {after} follows {before}"
        place = entry.place(f"concurrency.{entry.cell.concurrency.index(after)}")
        yield Finding(
            "unordered-list",
            "warning",
            message,
            "Correct the value if it is a slip, or sort the list.",
            *place,
        )


def _curve(entry: Entry) -> object:
    """Layouts with and without speculation or attention DP are separate curves, and may overlap."""
    decode = [*entry.cell.roles.values()][-1]
    labels = [label for key, label in entry.labels.items() if key != "parallelism"]
    return *labels, bool(decode.mtp), decode.dp_attention


def _out_of_place(entries: list[Entry]) -> Iterator[Finding]:
    if len(entries) < LEAST_ENTRIES:
        return
    rising = [(min(entry.cell.concurrency), max(entry.cell.concurrency)) for entry in entries]
    falling = [(-high, -low) for low, high in rising]
    if not _breaks(rising) or not _breaks(falling):
        return
    for spans in (rising, falling):
        # Where either of two neighbours could move, it is the later one, which was likelier added last.
        for stray in (_breaks(spans)[0], _breaks(spans)[0] - 1):
            others = [index for index in range(len(spans)) if index != stray]
            slot = sum(spans[index][1] <= spans[stray][0] for index in others)
            if not _breaks([spans[index] for index in (*others[:slot], stray, *others[slot:])]):
                side, neighbour = ("above", others[slot]) if slot < stray else ("below", others[slot - 1])
                yield _move(entries, stray, side, neighbour)
                return


def _breaks(spans: Sequence[Span]) -> list[int]:
    return [index for index in range(1, len(spans)) if spans[index][0] < spans[index - 1][1]]


def _move(entries: list[Entry], stray: int, side: str, neighbour: int) -> Finding:
    place, values = entries[stray].place("concurrency"), entries[stray].cell.concurrency

    def name(entry: Entry) -> str:
        return (
            f"{', '.join(map(str, entry.cell.concurrency))} on {mention(entry.place('concurrency'), place)}"
        )

    message = f"concurrency {name(entries[stray])} is out of place among entries that are otherwise in order"
    for other in entries[:stray] + entries[stray + 1 :]:
        if other.cell.concurrency == values and other.cell.roles != entries[stray].cell.roles:
            message += f"; {name(other)} is a different deployment, so keep both"
            break
    fix = f"Move this entry {side} the one with concurrency {name(entries[neighbour])}."
    return Finding("entry-out-of-place", "warning", message, fix, *place)
