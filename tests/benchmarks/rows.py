"""What a benchmark reports: one figure, beside its peer's, against a goal."""

from dataclasses import dataclass

HEADINGS = ("Work", "spcmon", "Peer", "Its figure", "Ratio", "Goal", "Met")


@dataclass(frozen=True)
class Row:
    """`ours` and `theirs` are both in `unit`.

    The goal is about `ours / theirs` where there is a peer, and otherwise about `ours` itself.
    """

    work: str
    ours: float
    unit: str
    peer: str = ""
    theirs: float | None = None
    at_least: float | None = None
    at_most: float | None = None

    @property
    def ratio(self):
        return None if self.theirs is None else self.ours / self.theirs

    @property
    def met(self):
        """None where there is no goal."""
        if self.at_least is None and self.at_most is None:
            return None
        judged = self.ours if self.theirs is None else self.ratio
        high_enough = self.at_least is None or judged >= self.at_least
        return bool(high_enough and (self.at_most is None or judged <= self.at_most))

    def cells(self):
        """The text under each of the headings."""
        alone = self.theirs is None
        bounds = {"≥": self.at_least, "≤": self.at_most}
        goals = [
            f"{sign} {figure(bound, self.unit if alone else '×')}"
            for sign, bound in bounds.items()
            if bound is not None
        ]
        return (
            self.work,
            figure(self.ours, self.unit),
            self.peer,
            "" if alone else figure(self.theirs, self.unit),
            "" if alone else figure(self.ratio, "×"),
            ", ".join(goals),
            {None: "", True: "yes", False: "**no**"}[self.met],
        )


def figure(number, unit):
    """Three significant digits, which is more than two runs agree on."""
    rounded = float(f"{number:.3g}")
    if abs(rounded) >= 1e6:
        return f"{rounded / 1e6:,g} million {unit}".strip()
    return f"{rounded:,g} {unit}".strip()
