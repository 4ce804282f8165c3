"""The list of operators, and the checks that every one of them gets."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from systolite.ir.graph import Layer

from ..file import default_options
from ..node import Node, Options

Read = Callable[[Node], Layer | Iterable[Layer]]


@dataclass(frozen=True)
class Reader:
    """``function``'s docstring, if it has one, is the operator's entry in the manual."""

    function: Read
    where: str
    inputs: int
    options: str | None
    ignores: tuple[str, ...]

    def read(self, node: Node) -> list[Layer]:
        operator, file = node.operator, node.scope.file
        if operator.inputs.size > self.inputs:
            node.refuse(f"has {operator.inputs.size} inputs, but takes at most {self.inputs}")
        kind = self.options or operator.options_kind
        if operator.options_kind not in (kind, "NONE") or kind == "unknown options":
            node.refuse(f"has {operator.options_kind}, where {self.options or 'none'} are needed")
        node.options = Options({}, {})
        if kind != "NONE":
            if file.unknown_options(operator, kind):
                node.refuse(
                    "sets an option that is newer than Systolite", "Convert it without that."
                )
            node.options = Options(file.options(operator, kind), default_options(kind))

        made = self.function(node)
        layers = [made] if isinstance(made, Layer) else list(made)
        if unread := sorted(node.options.unread - set(self.ignores)):
            node.refuse(
                f"sets {', '.join(unread)}, which is not supported", "Convert it without that."
            )
        return layers


READERS: dict[str, Reader] = {}


def reads(
    *ops: str,
    inputs: int,
    options: str | None = None,
    ignores: tuple[str, ...] = (),
    where: str = "core",
) -> Callable[[Read], Read]:
    """Registers the reader of operators with at most ``inputs`` inputs.

    ``options`` is the schema's table. An option that is set must be read, or be in ``ignores``.
    """

    def register(function: Read) -> Read:
        READERS.update(dict.fromkeys(ops, Reader(function, where, inputs, options, ignores)))
        return function

    return register
