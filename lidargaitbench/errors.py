"""The errors that a user can mend. The command prints them without a traceback."""


class GaitError(Exception):
    """A request that cannot be met, with the reason and the remedy in its message."""


class DataError(GaitError):
    """A file, folder or array that cannot be used."""


class TrainingError(GaitError):
    """A training run that had to stop."""
