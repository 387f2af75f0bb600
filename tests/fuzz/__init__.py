"""A differential fuzzer: random programs run as C must agree exactly with the evaluator.

`python -m tests.fuzz --help` shows how to run it for longer than the tests do.
"""
