"""The one exception that commands report without a traceback."""


class InputError(Exception):
    """Something that the user supplied is wrong. The message names the cause and the remedy."""
