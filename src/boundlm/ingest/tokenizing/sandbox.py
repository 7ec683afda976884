"""Chat templates are a stranger's code. They run in a process whose time and memory are capped,
since Jinja's own sandbox caps neither."""

import json
import os
import subprocess
import sys
import weakref
from pathlib import Path
from typing import Any

from boundlm.corpus.limits import MAX_DOCUMENT_CHARACTERS, MAX_TEMPLATE_BYTES, MAX_TEMPLATE_SECONDS
from boundlm.support.errors import InputError

ALTERNATIVE = "Use --prompt, or leave out --score assistant."


class TemplateRefusalError(Exception):
    """What a template raised."""


class Sandbox:
    def __init__(self) -> None:
        limits = MAX_TEMPLATE_SECONDS, MAX_TEMPLATE_BYTES, MAX_DOCUMENT_CHARACTERS
        worker = Path(__file__).with_name("template_worker.py")
        self._process = subprocess.Popen(
            [sys.executable, "-P", str(worker), *map(str, limits)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env={**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, map(str, sys.path)))},
        )
        weakref.finalize(self, _stop, self._process)

    def render(self, source: str, variables: dict[str, Any]) -> str:
        """A text that is too long for a document is cut one character after the limit."""
        requests, replies = self._process.stdin, self._process.stdout
        assert requests and replies
        try:
            request = json.dumps([source, variables], ensure_ascii=False)
            requests.write(request.encode(errors="surrogatepass") + b"\n")
            requests.flush()
            reply = json.loads(replies.readline())
        except (OSError, json.JSONDecodeError):
            # Never a bad row to skip: which rows are left would depend on the machine.
            raise InputError(
                f"The chat template was stopped at its limit of {MAX_TEMPLATE_SECONDS} seconds or "
                f"{MAX_TEMPLATE_BYTES // 10**6:,} MB for writing one conversation. {ALTERNATIVE}"
            ) from None
        if "error" in reply:
            raise TemplateRefusalError(reply["error"])
        return str(reply["text"])


def _stop(process: subprocess.Popen[bytes]) -> None:
    process.kill()
    process.communicate()
