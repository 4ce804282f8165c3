"""Names from a user's model, made fit to show."""

import re

LONGEST_NAME = 1024
_LONGEST_QUOTED = 60
_PYTHON_MODULE = re.compile(r"(?<![^/])(?:[a-z_]\w*\.){2,}(?=[A-Z]\w*(?:/|$))")
"""litert-torch puts each class's module in a name, as in ``torch.nn.modules.linear.Linear_fc``."""


def printable(text: str) -> str:
    return "".join(char if char.isprintable() else "?" for char in text)


def quoted(name: str) -> str:
    """A name for a message. Converters join the names of fused layers into very long ones."""
    if len(name) > _LONGEST_QUOTED:
        name = name[: _LONGEST_QUOTED - 3] + "..."
    return f'"{name}"'


def own_name(name: str) -> str:
    """Converters name a fused layer ``a;b;c``. The first part is its own, and the rest recur."""
    return _PYTHON_MODULE.sub("", next(filter(None, name.split(";")), name))


def shortened(name: str, width: int) -> str:
    """A layer's own name, or else the end of that, which is what tells layers apart."""
    name = printable(own_name(name))
    return name if len(name) <= width else "..." + name[3 - width :]
