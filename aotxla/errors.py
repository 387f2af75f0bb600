"""The one exception that users see."""


class Error(Exception):
    """A refusal, or a run that reported a failure. The message says where, why and what would be right."""

    __module__ = "aotxla"
