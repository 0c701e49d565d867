class Error(Exception):
    """A failure, whose `code` is a name such as "INVALID_ARGUMENT" or "UNAVAILABLE"."""

    __module__ = "troupe"

    def __init__(self, code: str, message: str) -> None:
        super().__init__(code, message)
        self.code = code
        self.message = message

    def __str__(self) -> str:
        return f"{self.code}: {self.message}"
