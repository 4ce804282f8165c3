"""HTML pages that stand alone: each is one file, with its style, script and data inside."""

import math

import jinja2
from markupsafe import Markup


def figure(value: float, digits: int = 3) -> str:
    """At least so many significant digits, and never an exponent."""
    places = max(digits - 1 - math.floor(math.log10(value)), 0) if value else 0
    text = f"{value:,.{places}f}"
    return text.rstrip("0").rstrip(".") if places else text


def breakable(text: str, after: str = "/") -> Markup:
    """The text, escaped, with leave to break its line after each ``after``."""
    return Markup("{}<wbr>").format(after).join(text.split(after))


_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader(__name__, "."),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.filters["number"] = "{:,.0f}".format
_TEMPLATES.filters["percent"] = "{:.1%}".format
_TEMPLATES.filters["figure"] = figure
_TEMPLATES.filters["breakable"] = breakable
_TEMPLATES.policies["json.dumps_kwargs"] = {"separators": (",", ":")}


def render(page: str, **data: object) -> bytes:
    return _TEMPLATES.get_template(f"{page}.html").render(data).encode(errors="replace")
