"""Log streams, cut anywhere and taken up again."""

import random

import pytest

from pytorchjob_operator.api.times import format_time, parse_time
from pytorchjob_operator.cli.online.log_lines import LONGEST_LINE, Bookmark, Line, batches_of_lines

STAMP = b"1970-01-01T00:00:05.500000000Z "


async def lines_of(*chunks):
    async def stream():
        for chunk in chunks:
            yield chunk

    return [line async for batch in batches_of_lines(stream()) for line in batch]


@pytest.mark.parametrize(
    ("raw", "line"),
    [
        (STAMP + b"  File\tx\r\n", Line(5.5, "  File\tx")),
        (b"1970-01-01T02:00:05.500000000+02:00 a", Line(5.5, "a")),
        (STAMP + b" 10%\r 50%\r100%\n", Line(5.5, "100%")),
        (STAMP + b"\x1b[31mred\x1b[0m\x1b[2J\x08\xff", Line(5.5, "red?\ufffd")),
        (b"unable to retrieve container logs", Line(0, "unable to retrieve container logs")),
    ],
)
def test_a_line_is_read_as_plain_text(raw, line):
    assert Line.parse(raw) == line


async def test_chunks_may_end_inside_a_line_or_a_character():
    whole = STAMP + "é\n".encode() + STAMP + b"unfinished"
    assert await lines_of(*(bytes([byte]) for byte in whole)) == [Line(5.5, "é"), Line(5.5, "unfinished")]


async def test_a_line_that_never_ends_comes_in_pieces():
    lines = await lines_of(STAMP, b"x" * LONGEST_LINE, b"y\n")
    assert lines == [Line(5.5, "x" * LONGEST_LINE), Line(5.5, "y")]


def test_each_line_is_shown_once_wherever_the_stream_breaks():
    chance = random.Random(3)
    for _ in range(200):
        times = sorted(1 + chance.randrange(12) / 4 for _ in range(20))
        log = [Line(time, str(number)) for number, time in enumerate(times)]
        bookmark, shown = Bookmark(), []
        for cut in [*(chance.randrange(20) for _ in range(5)), None]:
            since = parse_time(bookmark.resume()) or 0
            shown += filter(bookmark.is_new, [line for line in log if line.time >= since][:cut])
        assert shown == log


def test_lines_slightly_out_of_order_are_all_shown():
    bookmark = Bookmark()
    bookmark.resume()
    assert all(bookmark.is_new(Line(time, "")) for time in (2.2, 2.1, 2.3))
    assert bookmark.resume() == format_time(2)
