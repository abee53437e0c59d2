"""Writing out symbols that are defined by other symbols."""

from collections.abc import Mapping

from posterity.errors import InputError
from posterity.formulas.expressions import Expr, Formula, apply, as_expr


class Substitution:
    """Replaces symbols by their definitions until none is left, remembering what it has done."""

    def __init__(self, definitions: Mapping[Expr, Expr]) -> None:
        self._definitions = definitions
        self._done: dict[Expr, Expr] = {}

    def __call__(self, formula: Formula) -> Expr:
        root, done = as_expr(formula), self._done
        stack, opened = [root], set()
        while stack:
            node = stack[-1]
            if node in done:
                stack.pop()
                continue
            definition = self._definitions.get(node)
            parts = node.args if definition is None else (definition,)
            missing = [part for part in parts if part not in done]
            if missing and node in opened:
                loop = [
                    f"'{n.name}'" for n in stack[stack.index(node) : -1] if n in opened and n.name
                ]
                raise InputError(f"the definitions of {', '.join(loop)} go round in a circle")
            if missing:
                opened.add(node)
                stack += missing
            elif definition is not None:
                done[node] = done[definition]
            else:
                args = tuple(done[arg] for arg in parts)
                done[node] = node if args == parts else apply(node.op, *args)
        return done[root]
