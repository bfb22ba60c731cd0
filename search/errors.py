class Refused(ValueError):
    """What was asked cannot be done, and nothing has changed. The text is for the person who asked.

    `field` names the argument or setting at fault, where there is one.
    """

    def __init__(self, message: str, field: str = "") -> None:
        super().__init__(message)
        self.field = field


class Conflict(Refused):
    """The request is well formed, but the run or prompt is not in a state that allows it."""
