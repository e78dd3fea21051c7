"""Expected failures. Each says what was found, and its hint what to type next."""


class PiboxError(Exception):
    status = 1

    def __init__(self, code: str, message: str, hint: str = "", **fields: object) -> None:
        super().__init__(message)
        self.code = code
        self.message = message
        self.hint = hint
        self.fields = fields  # further members of the JSON object


class StepFailed(PiboxError):
    """A check or a step failed."""


class BadInput(PiboxError):
    """The command line or the config is wrong, or is not approved."""

    status = 2


class Unreachable(PiboxError):
    """The engine, box or host could not be asked."""

    status = 3


class NotRunning(Unreachable):
    """The box or the native install is not there, or is stopped."""


class Interrupted(PiboxError):
    status = 130
