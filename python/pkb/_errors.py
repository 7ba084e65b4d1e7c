"""The exceptions of the package."""


class Error(RuntimeError):
    """A call failed, or the ranks could not run it together."""

    __module__ = "pkb"


class CompileError(Error):
    """A function could not be compiled, or with `strict=True` not as a whole."""

    __module__ = "pkb"


class Unsupported(Exception):
    """Valid PyTorch that pkb leaves to PyTorch. Users see it only as a warning or a CompileError.

    `line` is the place in the user's code, as "file.py:12", once that is known.
    """

    def __init__(self, cause: str, line: str | None = None) -> None:
        super().__init__(cause)
        self.cause = cause
        self.line = line

    def __str__(self) -> str:
        return f"{self.line}: {self.cause}" if self.line else self.cause
