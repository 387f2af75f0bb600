"""A model as a package for those who have no aotxla: a Python wheel, or a JavaScript module."""
