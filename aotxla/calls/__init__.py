"""Calling a compiled library from Python."""
