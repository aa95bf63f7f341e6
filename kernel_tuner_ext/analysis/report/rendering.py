"""Rendering a page that needs no network."""

from importlib import resources
from typing import Any

import jinja2
from plotly.offline import get_plotlyjs

from kernel_tuner_ext import __version__
from kernel_tuner_ext.analysis import tables


def render(template: str, reload_s: float | None = None, **values: Any) -> str:
    """One of this folder's templates, which extend `frame.html.j2`."""
    files, loader = resources.files(__package__), jinja2.PackageLoader(__package__, "")
    environment = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True, undefined=jinja2.StrictUndefined)
    environment.filters["configuration"] = lambda parameters: tables.configuration_text(parameters, parameters)
    style, script = ((files / name).read_text("utf-8") for name in ("page.css", "page.js"))
    frame = {"reload_s": reload_s, "version": __version__, "style": style, "scripts": [get_plotlyjs(), script]}
    return environment.get_template(template).render(**frame, **values)
