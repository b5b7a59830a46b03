"""Counts token events without parsing them.

A stream's events mostly differ only in their text. Once one has been parsed in full, a read that holds
nothing but more of its kind, each in an HTTP chunk of its own, need only be counted. The rest is parsed.
"""

import re

_TOKEN = re.compile(
    rb'([0-9a-fA-F]+)(\r\ndata: \{[^\n]*?"(?:text|content|reasoning_content|reasoning)": ?")'
    rb'(?:[^"\\\n]|\\.)+("[^\n]*\n\n\r\n)'
)


class Pattern:
    __slots__ = ("_digits", "_head", "_longest", "_shortest", "_tail")

    def __init__(self, digits: int, head: bytes, tail: bytes) -> None:
        self._digits, self._head, self._tail = digits, head, tail
        # Without the tail: some text, but no room for a second event.
        self._shortest, self._longest = digits + len(head) + 1, digits + 2 * len(head) - 2

    @classmethod
    def of(cls, chunk: bytes) -> "Pattern | None":
        """From a whole chunk that the parsers took for a token and nothing else."""
        match = _TOKEN.fullmatch(chunk)
        if match and int(match[1], 16) == len(chunk) - len(match[1]) - 4:
            return cls(len(match[1]), match[2], match[3])
        return None

    def count(self, read: bytes) -> int:
        """0 unless the read is wholly of this kind."""
        if self._shortest <= len(read) - len(self._tail) <= self._longest:
            return read.endswith(self._tail) and read.startswith(self._head, self._digits)
        events = read.split(self._tail)
        if events.pop():
            return 0
        for event in events:
            if not (
                self._shortest <= len(event) <= self._longest and event.startswith(self._head, self._digits)
            ):
                return 0
        return len(events)
