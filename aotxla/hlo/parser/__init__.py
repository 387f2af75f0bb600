"""Reads HLO text, in any of its spellings, into a checked module."""

from aotxla.hlo.parser.module import parse

__all__ = ["parse"]
