"""The error that users are meant to read."""


class InputError(ValueError):
    """A file, option or setting that cannot be used. It reads `place: problem; remedy`."""

    def __init__(self, place: object, problem: str, remedy: str) -> None:
        super().__init__(str(place), problem, remedy)
        self.place, self.problem, self.remedy = str(place), problem, remedy

    def __str__(self) -> str:
        return f"{self.place}: {self.problem}; {self.remedy}"


class PortInUseError(InputError):
    """Another program listens there, which may be another worker."""
