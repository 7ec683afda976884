"""Chat templates are a stranger's code. Jinja's sandbox caps neither time nor memory, so they run
in a process that does: this module as a program, which answers each line of JSON with another."""

import faulthandler
import json
import os
import re
import signal
import subprocess
import sys
import weakref
from datetime import datetime
from functools import cache
from types import FunctionType, GenericAlias
from typing import Any, NoReturn

from jinja2 import Template, TemplateError, ext
from jinja2.sandbox import ImmutableSandboxedEnvironment

from boundlm.ingest.limits import MAX_DOCUMENT_CHARACTERS, MAX_TEMPLATE_BYTES, MAX_TEMPLATE_SECONDS
from boundlm.support.errors import InputError

ALTERNATIVE = "Use --prompt, or leave out --score assistant."
_TODAY = datetime(2025, 1, 1)
"""For templates that write the date, which would give the corpus another hash each day."""
_GENERATION_TAG = re.compile(r"(\{%[-+]?\s*)(end)?generation(?=\s*[-+]?%\})")
"""transformers' own block, which only writes its body."""


class Sandbox:
    def __init__(self) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-P", __file__, str(MAX_TEMPLATE_SECONDS)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env={**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, map(str, sys.path)))},
        )
        weakref.finalize(self, _stop, self._process)

    def render(self, source: str, variables: dict[str, Any]) -> str:
        """Or raise `TemplateError`. Too long a text is cut one character after the limit."""
        assert self._process.stdout
        try:
            _send(self._process.stdin, [source, variables])
            text, error = json.loads(self._process.stdout.readline())
        except (OSError, json.JSONDecodeError):
            # Never a bad row to skip: which rows are left would depend on the machine.
            raise InputError(
                f"The chat template was stopped at its limit of {MAX_TEMPLATE_SECONDS} seconds or "
                f"{MAX_TEMPLATE_BYTES // 10**6:,} MB for writing one conversation. {ALTERNATIVE}"
            ) from None
        return _raise(error) if text is None else text


def _stop(process: subprocess.Popen[bytes]) -> None:
    process.kill()
    process.communicate()


def _send(pipe: Any, value: Any) -> None:
    pipe.write(_to_json(value).encode(errors="surrogatepass") + b"\n")
    pipe.flush()


def _raise(message: str) -> NoReturn:
    raise TemplateError(message)


def _to_json(value: Any, ensure_ascii: bool = False, **options: Any) -> str:
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)


class _Forgetful(ImmutableSandboxedEnvironment):
    """Only classes and functions outlive a rendering, so a template could keep notes on them."""

    def is_safe_attribute(self, obj: Any, attr: str, value: Any) -> bool:
        is_shared = isinstance(obj, type | FunctionType | GenericAlias)
        return not is_shared and super().is_safe_attribute(obj, attr, value)


@cache
def _compiled(source: str) -> Template:
    source = _GENERATION_TAG.sub(lambda tag: tag[1] + ("endif" if tag[2] else "if true"), source)
    environment = _Forgetful(trim_blocks=True, lstrip_blocks=True, extensions=[ext.loopcontrols])
    environment.filters["tojson"] = _to_json
    environment.globals.update(raise_exception=_raise, strftime_now=_TODAY.strftime)
    return environment.from_string(source)


def _serve(seconds: float) -> None:
    if sys.platform == "linux":
        import resource

        if not 0 <= resource.getrlimit(resource.RLIMIT_AS)[0] < MAX_TEMPLATE_BYTES:
            resource.setrlimit(resource.RLIMIT_AS, (MAX_TEMPLATE_BYTES, MAX_TEMPLATE_BYTES))
    for line in sys.stdin.buffer:
        # Neither timer needs the interpreter, which one huge product can keep busy.
        if sys.platform == "win32":
            faulthandler.dump_traceback_later(seconds, exit=True)
        else:
            signal.setitimer(signal.ITIMER_PROF, seconds)
        source, variables = json.loads(line)
        try:
            reply = [_compiled(source).render(variables)[: MAX_DOCUMENT_CHARACTERS + 1], None]
        except MemoryError:
            return
        except Exception as error:  # A template can raise anything.
            reply = [None, str(error)[:200]]
        faulthandler.cancel_dump_traceback_later()
        _send(sys.stdout.buffer, reply)


if __name__ == "__main__":
    _serve(float(sys.argv[1]))
