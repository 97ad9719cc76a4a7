"""ART1 as Fausett (1994) lays it out: two weight matrices, and one reset after another.

Fractions keep ties exact.
"""

from fractions import Fraction

import numpy as np


class Reference:
    def __init__(self, width, nodes, vigilance, gain=2, fields=None, learning="intersection"):
        self.bottom_up = np.full((nodes, width), Fraction(1, 1 + width), dtype=object)
        self.top_down = np.ones((nodes, width), dtype=int)
        self.classes = []  # one for each committed node
        self.gain = Fraction(gain)
        self.fields = np.split(np.arange(width), np.cumsum(fields or [width])[:-1])
        self.vigilance = np.broadcast_to(vigilance, len(self.fields))
        self.learning = np.broadcast_to(learning, len(self.fields))

    @property
    def templates(self):
        return self.top_down[: len(self.classes)]

    def contest(self, row, nodes):
        """The nodes in the order in which they win, as each winner is reset in turn."""
        activity = list(self.bottom_up[:nodes] @ np.array(row, dtype=object))
        for _ in activity:
            node = activity.index(max(activity))
            yield node
            activity[node] = -1

    def matches(self, row, node):
        row = np.array(row)
        expected = row * self.top_down[node]
        return [expected[f].sum() / row[f].sum() if row[f].any() else 1 for f in self.fields]

    def resonates(self, row, node):
        return any(row) and all(self.matches(row, node) >= self.vigilance)

    def solutions(self, row):
        return [node for node in self.contest(row, len(self.classes)) if self.resonates(row, node)]

    def present(self, row, wanted=None):
        if not any(row):
            return -1
        raised = -1
        for node in self.contest(row, len(self.classes) + 1):
            if node == len(self.classes):
                self.classes.append(wanted)
                return self.update(row, node, ["intersection"] * len(self.fields))
            match = min(self.matches(row, node))
            if self.resonates(row, node) and match > raised:
                if self.classes[node] == wanted:
                    return self.update(row, node, self.learning)
                raised = match
        return -1

    def update(self, row, node, rules):
        template = self.top_down[node]
        for field, rule in zip(self.fields, rules, strict=True):
            if rule != "none":
                combine = np.minimum if rule == "intersection" else np.maximum
                template[field] = combine(template[field], np.array(row)[field])
        weight = self.gain / (self.gain - 1 + int(template.sum()))
        self.bottom_up[node] = [weight * bit for bit in template.tolist()]
        return node
