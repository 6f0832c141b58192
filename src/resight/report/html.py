"""Filling a template, in which users' text stays text."""

from base64 import b64encode
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from resight.files import replacing


def write_page(path: Path, template: str, **content: Any) -> None:
    templates = Environment(
        loader=PackageLoader("resight.report", "."), autoescape=True, undefined=StrictUndefined
    )
    templates.filters["base64"] = lambda data: b64encode(data).decode()
    templates.filters["percent"] = lambda rate: f"{100 * rate:.1f}"
    templates.filters["count"] = "{:,.0f}".format
    page = templates.get_template(f"{template}.html.jinja").render(content)
    with replacing(path) as file:
        file.write(page.encode(errors="replace"))
