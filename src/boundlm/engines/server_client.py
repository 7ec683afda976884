"""Requests to an OpenAI-style completions server, and the shape of its replies."""

import os
import time
from typing import Annotated, Any, TypeVar

import httpx2
from pydantic import AliasGenerator, AliasPath, BaseModel, Field, ValidationError

from boundlm.support.errors import InputError

KEY_VARIABLE = "BOUNDLM_SERVER_KEY"
_PAUSES_SECONDS = (0.5, 1, 2, 4, 8, 16, 32)
_LONGEST_PAUSE_SECONDS = 300
_TIMEOUT = httpx2.Timeout(600, connect=10)

_Shape = TypeVar("_Shape", bound=BaseModel)


def _place(field: str) -> AliasPath:
    is_count = field == "prompt_tokens"
    return AliasPath("usage", field) if is_count else AliasPath("choices", 0, "logprobs", field)


class Completion(BaseModel, alias_generator=AliasGenerator(validation_alias=_place)):
    tokens: list[str]
    """The generated ones come last."""
    token_logprobs: list[Annotated[float, Field(le=0)] | None]
    top_logprobs: list[dict[str, float] | None] | None = None
    prompt_tokens: int


class _Listed(BaseModel):
    id: str
    max_model_len: int | None = None


class _Listing(BaseModel):
    data: list[_Listed]


class ServerClient:
    """Several threads may use one. It follows no redirect, and no message of its holds the key."""

    def __init__(self, url: str, name: str) -> None:
        self._key, self._has_answered = os.environ.get(KEY_VARIABLE, "").strip(), False
        if not (self._key.isascii() and self._key.isprintable()):
            raise InputError(f"{KEY_VARIABLE} holds characters that no key has.")
        try:
            self._http = httpx2.Client(
                base_url=url.rstrip("/").removesuffix("/completions").removesuffix("/v1") + "/v1",
                headers={"Authorization": f"Bearer {self._key}"} if self._key else {},
                timeout=_TIMEOUT,
            )
        except httpx2.InvalidURL:
            raise InputError("--server takes a URL, such as http://localhost:8000.") from None
        # llama-cpp-python answers to any name, and servers list a local model by its path.
        listed = self._read(_Listing, self._send("models")).data
        found = [each for each in listed if each.id == name]
        found = found or [x for x in listed if x.id.replace("\\", "/").endswith(f"/{name}")]
        if len(found) != 1:
            names = [each.id for each in listed[:20]]
            raise InputError(f"The server has no one model named {name!r}. It lists {names}.")
        self._model, self.most_tokens = found[0].id, found[0].max_model_len

    def complete(self, prompt: str | list[int], **settings: int) -> Completion:
        reply = self._read(Completion, self._send("completions", self._body(prompt) | settings))
        if len(reply.tokens) != len(reply.token_logprobs):
            raise InputError("The server's reply is truncated: some tokens have no value.")
        return reply

    def accepts(self, ids: list[int]) -> bool:
        # llama-cpp-python's answer to a prompt that is not text is 500.
        return self._send("completions", self._body(ids), final=500).is_success

    def _body(self, prompt: str | list[int]) -> dict[str, Any]:
        # To llama-cpp-python, no tokens means as many as fit.
        settings = {"echo": True, "logprobs": 1, "max_tokens": 1, "temperature": 0}
        return {"model": self._model, "prompt": prompt, **settings}

    def _send(self, path: str, body: Any = None, final: int | None = None) -> httpx2.Response:
        pauses = list(_PAUSES_SECONDS)
        while True:
            try:
                response = self._http.request("POST" if body else "GET", path, json=body)
            except httpx2.RequestError as error:
                if not (pauses and self._has_answered):
                    raise InputError(
                        f"The server does not answer ({type(error).__name__}). Check that it "
                        "runs, and that --server is its URL, such as http://localhost:8000."
                    ) from None
                asked = ""
            else:
                self._has_answered, status = True, response.status_code
                if not pauses or status == final or (status < 500 and status not in (408, 429)):
                    return response
                asked = response.headers.get("Retry-After", "")
            seconds = float(asked) if asked.isdecimal() else 0
            time.sleep(min(max(pauses.pop(0), seconds), _LONGEST_PAUSE_SECONDS))

    def _read(self, shape: type[_Shape], response: httpx2.Response) -> _Shape:
        if not response.is_success:
            said = response.text.replace(self._key, "...") if self._key else response.text
            advice = {
                400: "If a document is too long for it, cut the documents with --split.",
                401: f"Put its key in the environment, as {KEY_VARIABLE}.",
            }.get(response.status_code, "Check --server: no redirect is followed.")
            raise InputError(f"The server said {response.status_code}, {said[:300]!r}. {advice}")
        try:
            return shape.model_validate_json(response.content)
        except ValidationError as error:
            fault = error.errors()[0]
            raise InputError(
                f"The server's reply cannot be used ({'.'.join(map(str, fault['loc'])) or 'body'}: "
                f"{fault['msg']}). It must give log-probabilities of the prompt, as vLLM and "
                "llama-cpp-python do. llama-server does not: give its .gguf file instead."
            ) from None
