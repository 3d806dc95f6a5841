"""Naming the dots of a scatter plot, so that no name covers a dot or another name."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple
from xml.etree.ElementTree import Element

from caffe_cli.reports.html.markup import tag

Point = tuple[float, float]

LETTER_WIDTH, LINE_HEIGHT = 6.8, 13
_LONGEST_NAME = 24
MOST_LABELS = 16
_CROWD = 12  # Dots this close together share a label.
_GAPS = (4, 16, 30, 46, 64, 84)  # between a dot and its label, in order of preference
_ANGLES = (0, 180, 90, 270, 45, 135, 315, 225, 22, 158, 338, 202, 68, 112, 292, 248)


class Box(NamedTuple):
    left: float
    top: float
    right: float
    bottom: float

    @classmethod
    def around(cls, x: float, y: float, half_width: float, half_height: float) -> "Box":
        return cls(x - half_width, y - half_height, x + half_width, y + half_height)

    def overlaps(self, other: "Box") -> bool:
        return (
            self.left < other.right and other.left < self.right and self.top < other.bottom and other.top < self.bottom
        )

    def holds(self, other: "Box") -> bool:
        return (
            self.left <= other.left < other.right <= self.right and self.top <= other.top < other.bottom <= self.bottom
        )


class Dot(NamedTuple):
    x: float
    y: float
    radius: float
    name: str


def shortened(name: str) -> str:
    """The middle is left out, since the layers of a deep net often differ only at the end."""
    half = _LONGEST_NAME // 2
    return name if len(name) <= _LONGEST_NAME else f"{name[: half - 1]}…{name[-half:]}"


def along(start: Point, end: Point, half_width: float) -> list[Box]:
    """Small boxes that cover a line."""
    (x, y), count = start, math.ceil(math.dist(start, end) / 5) or 1
    places = ((x + (end[0] - x) * step / count, y + (end[1] - y) * step / count) for step in range(count + 1))
    return [Box.around(*place, half_width, half_width) for place in places]


def labels(dots: Sequence[Dot], frame: Box, obstacles: Sequence[Box]) -> Iterator[Element]:
    """The first dots get the best places. Later ones are named only if there is room right beside them."""
    marks = {dot: Box.around(dot.x, dot.y, dot.radius, dot.radius) for dot in dots}
    taken, written = [*obstacles, *marks.values()], list[Box]()
    for rank, crowd in enumerate(_crowds(dots)):
        dot, gaps = crowd[0], _GAPS if rank < MOST_LABELS else _GAPS[:1]
        text = shortened(dot.name) + (f" (+{len(crowd) - 1})" if crowd[1:] else "")
        in_the_way = written + [mark for other, mark in marks.items() if math.dist(other[:2], dot[:2]) > _CROWD]
        for box, start, end in _places(dot, len(text) * LETTER_WIDTH / 2, gaps):
            if not frame.holds(box) or any(map(box.overlaps, taken)):
                continue
            leader = along(start, end, 1)
            if not any(part.overlaps(other) for part in leader for other in in_the_way):
                yield tag("path", d="M{:g} {:g} L{:g} {:g}".format(*start, *end), class_="leader")
                yield tag("text", text, x=(box.left + box.right) / 2, y=box.bottom - 3, class_="middle name")
                taken += [box, *leader]
                written += [box, *leader]
                break


def _crowds(dots: Sequence[Dot]) -> list[list[Dot]]:
    """Where there are few dots, each is named."""
    reach = _CROWD if len(dots) > MOST_LABELS else 0
    crowds: list[list[Dot]] = []
    for dot in dots:
        if near := next((crowd for crowd in crowds if math.dist(crowd[0][:2], dot[:2]) < reach), None):
            near.append(dot)
        else:
            crowds.append([dot])
    return crowds


def _places(dot: Dot, half_width: float, gaps: Sequence[int]) -> Iterator[tuple[Box, Point, Point]]:
    """Each place for a label, with the ends of the line that leads to it."""
    for gap in gaps:
        for angle in map(math.radians, _ANGLES):
            across, down = math.cos(angle), math.sin(angle)
            start, end = ((dot.x + across * far, dot.y + down * far) for far in (dot.radius, dot.radius + gap))
            x, y = end[0] + half_width * _sign(across), end[1] + LINE_HEIGHT / 2 * round(down)
            yield Box.around(x, y, half_width, LINE_HEIGHT / 2), start, end


def _sign(value: float) -> int:
    return (value > 0.01) - (value < -0.01)
