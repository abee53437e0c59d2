"""What a step of a migration is.

A step is given the node {"part": name, "fields": {...}} of one stored class, and changes it in
place. The nodes within it have had their own steps by then. Values are in their stored form, such
as {"tuple": [...]}, and no array may be named twice.
"""

from collections.abc import Callable
from typing import Any

Node = dict[str, Any]
Step = Callable[[Node], None]

EMPTY: Node = {"tuple": []}


def adding(**fields: Any) -> Step:
    return lambda node: node["fields"].update(fields)
