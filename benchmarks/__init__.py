"""The measurements behind docs/performance.md. Run each from the repository's root with `python -m`."""
