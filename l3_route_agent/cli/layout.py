"""Lays a table out within a width, and never breaks an address or an id."""

import re
from collections.abc import Container, Iterator, Sequence
from typing import Any

import wcwidth

_GAP, _INDENT = "  ", "    "
_HOLDS_ADDRESS = re.compile(r"\d\.\d|[0-9a-f]:[0-9a-f:]|[0-9a-f]{8}")
# A longer word is neither, and a shorter one is never worth breaking.
_LONGEST_ADDRESS, _SHORT_WORD = 60, 12
# Tenants choose these, so they must not be able to push other columns out.
_ALWAYS_BROKEN = ("Name",)


def text_of(cell: Any) -> str:
    if hasattr(cell, "human_readable"):
        return str(cell.human_readable())
    if isinstance(cell, list):
        return ", ".join(map(text_of, cell))
    return "" if cell is None else str(cell)


def render(
    columns: Sequence[str],
    rows: Sequence[Sequence[Any]],
    width: int,
    below: Container[str] = (),
) -> Iterator[str]:
    """Columns that are ``below``, or have no room, go below each row."""
    texts = {name: [text_of(row[n]) for row in rows] for n, name in enumerate(columns)}
    inline = [name for name in columns if name not in below] or list(columns[:1])
    least = {name: _least_width(name, texts[name]) for name in inline}
    while len(inline) > 1 and sum(least[n] + len(_GAP) for n in inline) > width + len(
        _GAP
    ):
        inline.pop()
    widths = _share({name: least[name] for name in inline}, texts, width)
    yield from _row(inline, widths)
    yield from _row(["-" * each for each in widths], widths)
    for number in range(len(rows)):
        yield from _row([texts[name][number] or "-" for name in inline], widths)
        for name in columns:
            if name not in inline and (text := texts[name][number]):
                lines = wrap(f"{name}: {text}", width - len(_INDENT))
                yield from (_INDENT + line for line in lines)


def wrap(text: str, width: int) -> Iterator[str]:
    for paragraph in text.split("\n"):
        line = ""
        for word in paragraph.split(" "):
            if _width(longer := f"{line} {word}" if line else word) <= width:
                line = longer
                continue
            if line:
                yield line
            line = ""
            for character in word:
                if line and _width(line + character) > width:
                    yield line
                    line = ""
                line += character
        yield line


def _width(text: str) -> int:
    return len(text) if text.isascii() else max(int(wcwidth.wcswidth(text)), len(text))


def _least_width(name: str, texts: Sequence[str]) -> int:
    def needed(word: str) -> int:
        is_whole = len(word) <= _LONGEST_ADDRESS and _HOLDS_ADDRESS.search(word)
        if is_whole and name not in _ALWAYS_BROKEN:
            return _width(word)
        return min(_width(word), _SHORT_WORD)

    words = (word for text in {name, *texts} for word in text.split())
    return max(*map(needed, words), min(_natural_width(name, texts), _SHORT_WORD))


def _natural_width(name: str, texts: Sequence[str]) -> int:
    return max(_width(line) for text in {name, *texts} for line in text.split("\n"))


def _share(least: dict[str, int], texts: dict[str, list[str]], width: int) -> list[int]:
    """The columns that lack the least are served first."""
    lack = {name: _natural_width(name, texts[name]) - least[name] for name in least}
    spare, widths = (
        width - sum(least.values()) - len(_GAP) * (len(least) - 1),
        dict(least),
    )
    for served, name in enumerate(sorted(lack, key=lack.__getitem__)):
        more = max(0, min(lack[name], spare // (len(lack) - served)))
        widths[name] += more
        spare -= more
    return list(widths.values())


def _row(cells: Sequence[str], widths: Sequence[int]) -> Iterator[str]:
    wrapped = [list(wrap(*each)) for each in zip(cells, widths, strict=True)]
    for number in range(max(map(len, wrapped))):
        parts = (lines[number] if number < len(lines) else "" for lines in wrapped)
        padded = (p + " " * (w - _width(p)) for p, w in zip(parts, widths, strict=True))
        yield _GAP.join(padded).rstrip()
