"""A kubelet's time-stamped log as lines, and the place to take it up again after a broken stream."""

from collections.abc import AsyncIterable, AsyncIterator
from dataclasses import dataclass
from datetime import datetime

from pytorchjob_operator.api.times import format_time
from pytorchjob_operator.cli.terminal import harmless

# A progress bar can go for hours without ending its line.
LONGEST_LINE = 64 * 1024


@dataclass(frozen=True, slots=True)
class Line:
    # 0 for the kubelet's own remarks, which have no time.
    time: float
    text: str

    @classmethod
    def parse(cls, raw: bytes) -> "Line":
        whole = raw.decode(errors="replace").rstrip("\r\n")
        stamp, _, text = whole.partition(" ")
        try:
            time = datetime.fromisoformat(stamp).timestamp()
        except ValueError:
            time, text = 0, whole
        return cls.of(time, text)

    @classmethod
    def of(cls, time: float, text: str) -> "Line":
        # A terminal would show only what follows the last carriage return, and so lose the prefix.
        return cls(time, harmless(text.rstrip("\r").rpartition("\r")[2]))


def split_lines(text: bytes) -> tuple[list[bytes], bytes]:
    """The whole lines, and the start of the next. The rest of one that is too long keeps its time."""
    *raws, unfinished = text.split(b"\n")
    if len(unfinished) > LONGEST_LINE:
        return [*raws, unfinished], unfinished[:40].partition(b" ")[0] + b" "
    return raws, unfinished


async def batches_of_lines(chunks: AsyncIterable[bytes]) -> AsyncIterator[list[Line]]:
    """If the stream breaks, its unfinished line is dropped: the next stream has it whole."""
    unfinished = b""
    async for chunk in chunks:
        raws, unfinished = split_lines(unfinished + chunk)
        yield list(map(Line.parse, raws))
    if unfinished:
        yield [Line.parse(unfinished)]


class Bookmark:
    """The kubelet resumes only at whole seconds, so a new stream begins with lines already shown."""

    def __init__(self) -> None:
        self._time = 0.0
        self._shown_at_time = 0
        # None once the present stream is past the bookmark.
        self._to_skip: int | None = None

    def resume(self) -> str | None:
        """Begins a new stream, and gives its sinceTime."""
        self._to_skip = self._shown_at_time if self._time else None
        return format_time(self._time) if self._time else None

    def is_new(self, line: Line) -> bool:
        if self._to_skip is not None:
            if line.time < self._time:
                return False
            if line.time == self._time and self._to_skip:
                self._to_skip -= 1
                return False
            self._to_skip = None
        if line.time > self._time:
            self._time, self._shown_at_time = line.time, 0
        self._shown_at_time += line.time == self._time
        return True
