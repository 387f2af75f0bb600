"""One program from each of twenty fields that `science` leaves out, in the idiom of that field."""

from benchmarks.workloads.fields import engineering, life, physics  # noqa: F401
