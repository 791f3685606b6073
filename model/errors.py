"""Exceptions whose messages are written for the user."""


class CartwheelError(Exception):
    """An error whose message is written for the user."""


class InvalidRequest(CartwheelError):
    """Nothing was started. The message says what to change."""


class NoSuchJob(InvalidRequest):
    """The cluster has no record of a job with that id."""


class WaitTimedOut(CartwheelError, TimeoutError):
    """A client has waited as long as it was told to, and the job goes on."""


def too_new(what: str, version: int, known: int) -> InvalidRequest:
    return InvalidRequest(
        f"{what} has format version {version}, and this Cartwheel reads only up to {known}. "
        "Upgrade Cartwheel, or use another store"
    )
