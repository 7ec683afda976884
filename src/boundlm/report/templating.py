"""Pages from templates. Everything that is put into one stays text."""

from datetime import date
from functools import cache
from importlib.metadata import version
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from boundlm.support.progress import printable


@cache
def _environment() -> Environment:
    return Environment(
        loader=PackageLoader("boundlm.report"),
        autoescape=True,
        finalize=lambda value: printable(value) if type(value) is str else value,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )


def render(template: str, **values: Any) -> str:
    made = {"date": date.today().isoformat(), "version": version("boundlm")}
    return _environment().get_template(template).render(values | made)
