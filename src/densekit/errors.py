"""The errors that densekit raises on purpose. Each names the place, the cause and the remedy."""


class DensekitWarning(UserWarning):
    """Something that may make a result wrong. All of densekit's own warnings have this class."""


class DensekitError(Exception):
    """A problem that the user can put right. The command prints it without a traceback."""


class InputError(DensekitError, ValueError):
    """An argument, array or table that cannot be used as it is."""


class ModelFileError(DensekitError, ValueError):
    """A file that is not a whole densekit model."""


class DivergenceError(DensekitError, ValueError):
    """A fit whose loss blew up."""


class UnavailableError(DensekitError, RuntimeError):
    """An optional package, a device or its memory is missing."""
