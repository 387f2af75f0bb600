"""Version 1 of the pickle names these classes here."""

from aotxla.calls.signature import Kind, Signature, Tree

__all__ = ["Kind", "Signature", "Tree"]
