"""HTML pages that stand alone: each is one file, with its style, script and data inside."""

from typing import Any

import jinja2

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader(__name__, "."),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.filters["number"] = "{:,.0f}".format
_TEMPLATES.filters["percent"] = "{:.0%}".format
_TEMPLATES.policies["json.dumps_kwargs"] = {"separators": (",", ":")}


def render(page: str, **data: Any) -> bytes:
    return _TEMPLATES.get_template(f"{page}.html").render(data).encode(errors="replace")
