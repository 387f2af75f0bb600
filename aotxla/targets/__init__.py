"""Processors, and what things cost on them."""
