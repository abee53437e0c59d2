"""The names that a problem declares, for cells that could be read either as a name or as a word.

`NA` is an empty cell and `Inf` is infinity, unless something is called so.
"""

import re
from collections.abc import Container, Iterable
from pathlib import Path

from posterity.petab.tables import read_bytes


class Names(Container[str]):
    """The names in `tables`, and the symbols of the models.

    Reading a model takes long, so that is done only if its text has the name as an identifier.
    """

    def __init__(self, tables: Iterable[str], models: Iterable[Path]) -> None:
        self._answers = dict.fromkeys(tables, True)
        self._models = list(models)

    def __contains__(self, name: object) -> bool:
        name = str(name)
        if name not in self._answers:
            self._answers[name] = any(_declares(path, name) for path in self._models)
        return self._answers[name]


def _declares(path: Path, name: str) -> bool:
    if not re.search(rf"""id\s*=\s*["']{re.escape(name)}["']""".encode(), read_bytes(path)):
        return False
    from posterity.kinetics.sbml import read_sbml

    return name in read_sbml(path).kinds
