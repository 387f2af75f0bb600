"""Identities. They know nothing of the target, though some apply only from a certain size."""
