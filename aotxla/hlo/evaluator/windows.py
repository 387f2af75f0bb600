"""The geometry that convolution, reduce-window and select-and-scatter share."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from aotxla.hlo.graph import WindowDimension


class Tap(NamedTuple):
    """One position in the window, and the places of the window at which it meets a real element."""

    position: tuple[Any, ...]  # integers
    places: tuple[Any, ...]  # slices, then an ellipsis, with which even a scalar gives a view
    elements: tuple[Any, ...]


def taps(window: Sequence[WindowDimension], dims: Sequence[int], places: Sequence[int]) -> Iterator[Tap]:
    """In row-major order. Padding and the holes of a dilation are left out."""
    for along in itertools.product(*map(_taps_along, window, dims, places)):
        position, met_places, elements = zip(*along) if along else ((), (), ())
        yield Tap(position, (*met_places, ...), (*elements, ...))


def _taps_along(window: WindowDimension, size: int, places: int) -> Iterator[tuple[int, slice, slice]]:
    # Place p meets element e where p * stride + shift == e * lhs_dilate. The solutions are evenly spaced.
    stride, dilation = window.stride, window.lhs_dilate
    common = math.gcd(stride, dilation)
    place_step, element_step = dilation // common, stride // common
    for position in range(window.size):
        shift = position * window.rhs_dilate - window.low
        if shift % common:
            continue
        lowest = max(-(shift // stride), 0)
        solution = -shift // common * pow(element_step, -1, place_step)
        place = lowest + (solution - lowest) % place_step
        element = (place * stride + shift) // dilation
        count = min(len(range(place, places, place_step)), len(range(element, size, element_step)))
        if count:
            met = slice(element, element + count * element_step, element_step)
            yield position, slice(place, place + count * place_step, place_step), met
