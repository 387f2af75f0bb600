"""Brings a module to flat form: no calls, no nested tuples, and effects in order."""
