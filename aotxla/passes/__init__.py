"""Rewrites from HLO to simpler HLO."""
