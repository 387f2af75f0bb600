"""Choices for a target: layouts, the routes of products, chunks and tiles."""
