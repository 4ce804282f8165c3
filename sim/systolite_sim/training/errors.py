"""What the parts of the model raise. The machine adds which bundle it was."""

from systolite_hdl.spec.operands import Unit


class OutOfRange(Exception):
    def __init__(self, unit: Unit, reason: str) -> None:
        super().__init__(reason)
        self.unit = unit


class Stuck(Exception):
    """The bundle can never issue."""


class Undefined(Exception):
    """The bundle's result depends on timing."""


class Short(Stuck):
    """The bundle waits for a flag, and has done nothing yet. Another core may still raise it."""
