"""The errors that pibox expects. The message says what happened, and the hint says what to do next."""


class PiboxError(Exception):
    status = 1

    def __init__(
        self, code: str, message: str, hint: str = "", *, unchanged: bool = False, detail: str = "", **fields: object
    ) -> None:
        super().__init__(message)
        self.code = code
        self.message = message
        self.hint = hint
        self.unchanged = unchanged  # whether to say that nothing was changed, unless an earlier step has done so
        self.detail = detail or message  # the cause alone, for code that puts it into a message of its own
        self.fields = fields  # more fields for --json


class StepFailed(PiboxError):
    """A check or a step failed."""


class BadInput(PiboxError):
    """The command line or the config is wrong, or is not approved."""

    status = 2


class NeedsApproval(BadInput):
    """The config has turned out to need an approval. The next attempt asks for it."""


class Unreachable(PiboxError):
    """The engine, box or host could not be asked."""

    status = 3


class NotRunning(Unreachable):
    """The box or the native install is not there, or is stopped."""


class Interrupted(PiboxError):
    status = 130
