"""Pages from templates. Everything that is put into one stays text."""

import re
from functools import cache
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from boundlm.support.progress import printable

_COMMAND = re.compile(r"`((?:boundlm|generate) [a-z0-9 -]*)`")


def _visible(value: Any) -> Any:
    return printable(value) if type(value) is str else value


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("boundlm.report"),
        autoescape=True,
        finalize=_visible,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["split_at_commands"] = _COMMAND.split
    return environment


def render(template: str, **values: Any) -> str:
    return _environment().get_template(template).render(values)
