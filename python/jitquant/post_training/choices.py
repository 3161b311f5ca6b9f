"""The choices for all of a plan's layers, untuned or with some weights at a faster grade."""

import functools
from collections.abc import Mapping

from .. import _C
from .grades import Grade, cpu_for, safe_grade
from .schemes import choose_schemes
from .tables import choose_tables

# The grade of each weight that is tuned, by the id of its first layer.
Tuned = Mapping[int, Grade]


class Choices:
    """Each weight is rounded when its choice is first needed, and once for each grade."""

    def __init__(self, layers: list[_C.Layer]) -> None:
        self._layers, self._risks = layers, _C.risks_without_sample(layers)
        others = [layer for layer in layers if layer.kind != _C.LayerKind.TABLE]
        int8, self._without_int8 = choose_schemes(others, self._risks)
        self._int8, self._at_grade = int8, functools.cache(lambda twin, grade: int8[twin].choices(grade))
        # For each weight that can be tuned, the CPU that it would be tuned for.
        self.cpus = {twin: cpu for twin, x in int8.items() if (cpu := cpu_for(layers[twin], x.can_pair))}

    def safe_grades(self) -> Tuned:
        """For where no data can tell."""
        return {
            twin: grade
            for twin, cpu in self.cpus.items()
            if (grade := safe_grade(self._layers[twin], self._int8[twin].matrix_to_round, cpu))
        }

    def listed(self, tuned: Tuned) -> list[_C.LayerChoice]:
        choices = dict(self._without_int8)
        for twin in self._int8:
            choices |= self._at_grade(twin, tuned.get(twin))
        choices |= choose_tables(self._layers, self._risks, choices)
        return [choices[layer.id] for layer in self._layers]


def unchecked_choices(layers: list[_C.Layer]) -> list[_C.LayerChoice]:
    choices = Choices(layers)
    return choices.listed(choices.safe_grades())
