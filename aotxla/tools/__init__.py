"""The commands that run a model and look inside it: run, check, bench and inspect, and the self-test."""
