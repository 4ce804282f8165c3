"""The one exception that stands for a user's mistake."""


class SystoliteError(Exception):
    """Something that the user can put right. The message names the thing, cause and way out."""
