"""The program that renders chat templates for `sandbox.py`. It imports nothing of boundlm.

Each line that it reads holds a template and its variables, as JSON. Each that it writes holds the
text, or why there is none.
"""

import faulthandler
import json
import re
import signal
import sys
from datetime import datetime
from functools import cache
from types import FunctionType, GenericAlias
from typing import Any, NoReturn

from jinja2 import Template, TemplateError, ext
from jinja2.sandbox import ImmutableSandboxedEnvironment

TODAY = datetime(2025, 1, 1)
"""For templates that write the date, which would give the corpus another hash each day."""
_GENERATION_TAG = re.compile(r"(\{%[-+]?\s*)(end)?generation(?=\s*[-+]?%\})")
"""transformers' own block, which only writes its body."""


class _Forgetful(ImmutableSandboxedEnvironment):
    """Only classes and functions outlive a rendering, so a template could keep notes on them."""

    def is_safe_attribute(self, obj: Any, attr: str, value: Any) -> bool:
        is_shared = isinstance(obj, type | FunctionType | GenericAlias)
        return not is_shared and super().is_safe_attribute(obj, attr, value)


def _raise(message: str) -> NoReturn:
    raise TemplateError(message)


def _to_json(value: Any, ensure_ascii: bool = False, **options: Any) -> str:
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)


@cache
def _compiled(source: str) -> Template:
    source = _GENERATION_TAG.sub(lambda tag: tag[1] + ("endif" if tag[2] else "if true"), source)
    environment = _Forgetful(trim_blocks=True, lstrip_blocks=True, extensions=[ext.loopcontrols])
    environment.filters["tojson"] = _to_json
    environment.globals.update(raise_exception=_raise, strftime_now=TODAY.strftime)
    return environment.from_string(source)


def _die_after(seconds: float) -> None:
    """Neither way needs the interpreter, which one huge product can keep busy."""
    if sys.platform == "win32":
        faulthandler.dump_traceback_later(seconds, exit=True)
    else:
        signal.setitimer(signal.ITIMER_PROF, seconds)


def _serve(seconds: float, memory_bytes: int, characters: int) -> None:
    if sys.platform == "linux":
        import resource

        allowed = resource.getrlimit(resource.RLIMIT_AS)[0]
        if not 0 <= allowed < memory_bytes:
            resource.setrlimit(resource.RLIMIT_AS, (memory_bytes, memory_bytes))
    for line in sys.stdin.buffer:
        _die_after(seconds)
        source, variables = json.loads(line)
        try:
            reply = {"text": _compiled(source).render(variables)[: characters + 1]}
        except MemoryError:
            return
        except Exception as error:  # A template can raise anything.
            reply = {"error": str(error)[:200]}
        faulthandler.cancel_dump_traceback_later()
        sys.stdout.buffer.write(_to_json(reply).encode(errors="surrogatepass") + b"\n")
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    _serve(*map(json.loads, sys.argv[1:]))
