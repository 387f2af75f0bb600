"""Identities, which hold on any target."""
