"""The one exception that commands show without a traceback."""


class InputError(ValueError):
    """Something the user can fix. The message names the file, episode or option, and the cause."""
