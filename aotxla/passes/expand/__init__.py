"""Writes composite ops in simpler ones, so that the emitters stay few."""
