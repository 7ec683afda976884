"""A served model, scored by the log-probabilities that its server echoes for a prompt."""

import hashlib
import math
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import accumulate
from pathlib import PureWindowsPath

import numpy as np

from boundlm.core.engine import Engine, Predictions
from boundlm.corpus.batches import Floats, Ints
from boundlm.corpus.passages import Passage
from boundlm.corpus.tokenizer import ByteTokenizer, Tokenizer
from boundlm.corpus.tokenizer_base import END_NAME
from boundlm.engines.server_client import ServerClient
from boundlm.support.errors import InputError

_REQUESTS_AT_ONCE = 8
_WHOLE_DOCUMENTS = 2**24
_PROBE = "\nOne, two, three, four"
_BROKEN = "\ufffd"


class ServerEngine(Engine):
    has_distributions = False
    seconds_per_token = 1e-3
    tolerance_bits = 0.25

    def __init__(self, name: str, url: str | None, tokenizer: Tokenizer | None) -> None:
        if not url:
            raise InputError(f"Give the URL of the server that runs {name} with --server.")
        self._client = ServerClient(url, name)
        self.tokenizer = tokenizer or ByteTokenizer()
        self._in_bytes = isinstance(self.tokenizer, ByteTokenizer)
        self.has_prefixes = not self._in_bytes and self._client.accepts(
            self.tokenizer.encode(_PROBE).tolist()
        )
        self._lead, self._hidden = ("", 0) if self.has_prefixes else self._probe()
        # A server that adds its opening token unseen lists it nowhere, not even as an end marker.
        start = self.tokenizer.conventions.roles.get("bos_token", END_NAME) if self._hidden else ""
        self._unlisted = self.tokenizer.special_tokens.get(start, {}).get("id", -1)
        self.scores_end = not self._in_bytes and self._unlisted != self.tokenizer.end_of_text
        most = self._client.most_tokens
        # A passage is one id longer than the context, and one more is generated.
        self.context = min(most - 2, 16_384) if most and self.has_prefixes else _WHOLE_DOCUMENTS
        shared = f"server:{PureWindowsPath(name).name}"  # Any name may be a path, which is private.
        self.pins = {"name": shared, "sha256": "", "engine": "server", "dtype": "unknown"}
        identity = repr((url, name, self.tokenizer.sha256))
        self.identity = hashlib.sha256(identity.encode()).hexdigest()

    def _probe(self) -> tuple[str, int]:
        """What the server puts before a text: how that is spelled, and how many tokens it hides.

        Where no opening token comes first, llama-cpp-python gives each token the value that it
        has after itself. The same prediction, once generated and once echoed, shows that.
        """
        generated = self._client.complete(_PROBE, echo=False)
        echoed = self._client.complete(_PROBE + " zebras were seen", logprobs=5)
        spelled = list(accumulate(echoed.tokens))
        shown = next((n for n, text in enumerate(spelled, 1) if text.endswith(_PROBE)), None)
        if shown is None:
            raise InputError("The server's reply does not spell the text. Give its --tokenizer.")
        first, again = (generated.top_logprobs or [])[:1], (echoed.top_logprobs or [])[shown:]
        if not (first and first[0] and again and again[0]):
            raise InputError("The server's reply lacks the likeliest tokens' log-probabilities.")
        value, token = max((value, token) for token, value in first[0].items())
        if abs(again[0].get(token, -math.inf) - value) > self.tolerance_bits:
            raise InputError(
                "The server's log-probabilities belong to other positions than their tokens. "
                "llama-cpp-python does that unless it adds an opening token: start it with "
                "--kv_overrides tokenizer.ggml.add_bos_token=bool:true, or give the .gguf file."
            )
        return spelled[shown - 1].removesuffix(_PROBE), generated.prompt_tokens - shown

    def predict(self, passages: Sequence[Passage], ranked: bool) -> Predictions:
        with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as pool:
            found = pool.map(self._by_byte if self._in_bytes else self._by_id, passages)
            return Predictions(np.concatenate([np.empty(0), *found]) / math.log(2))

    def _spelled(self, spans: Sequence[Ints]) -> list[str]:
        """With special tokens by name, as a server reads them."""
        closed = [np.append(span, 0) for span in spans]
        return self.tokenizer.decode_spans(np.concatenate(closed), np.cumsum([*map(len, closed)]))

    def _by_id(self, passage: Passage) -> Floats:
        ids, shown = passage.ids, passage.ids != self._unlisted
        if self.has_prefixes:
            reply, unsent = self._client.complete(ids.tolist()), 0
        else:
            sent = ids if shown[0] else ids[1:]
            (text,), unsent = self._spelled([sent]), len(ids) - len(sent)
            reply = self._client.complete(text)
        count = reply.prompt_tokens + unsent - self._hidden
        own = self._spelled(list(ids[shown, None]))
        # Servers differ in how they show spaces, special tokens and parts of characters.
        pairs = zip(own, reply.tokens, strict=False)
        differ = any(
            b.strip() and _BROKEN not in a + b and a.strip() != b.strip() for a, b in pairs
        )
        if differ or count != len(ids) or len(reply.tokens) < len(own):
            raise InputError(
                f"The server's tokens do not spell the text as those of {self.tokenizer.name} do. "
                "Either its reply is truncated, or that is not its --tokenizer."
            )
        values = np.full(len(ids), np.nan)
        values[shown] = reply.token_logprobs[: len(own)]
        if reply.token_logprobs[0] is None:  # No reply has a value there, so it is a blind guess.
            values[shown.argmax()] = -math.log(self.tokenizer.size)
        return _complete(values[passage.scored])

    def _by_byte(self, passage: Passage) -> Floats:
        """A token's value lies on its last byte. A line break takes the place that has none."""
        text = self.tokenizer.decode(passage.ids[1:])
        if not passage.scored[1:].all() or list(text.encode()) != passage.ids[1:].tolist():
            raise InputError(
                "In bytes only whole documents are scored: no pieces, and no answers apart from "
                "prompts. Give the served model's --tokenizer."
            )
        reply = self._client.complete("\n" + text)
        count = reply.prompt_tokens
        shown, start = count - self._hidden, len(self._lead.encode()) + 1
        ends = _byte_ends(reply.tokens[:shown], f"{self._lead}\n{text}") - start
        # Parts of characters spell nothing, so a cut among them shows only in the count.
        is_unspelled = not reply.tokens[len(ends) - 1].strip(_BROKEN)
        if is_unspelled and self._client.complete(f"\n{text} end").prompt_tokens <= count:
            raise InputError("The server's reply is truncated: it read only the start of a text.")
        values = np.array(reply.token_logprobs[:shown], float)
        # White space may merge with the line break. Such bytes cost 16 bits each, and one part in
        # 256 of every document's probability makes room for them, so that all sum to at most 1.
        first = int(np.argmax(ends > 0))
        if first == 0 or ends[first - 1] < 0:
            values[first] = -16 * math.log(2) * ends[first]
        values[first] += math.log(255 / 256)
        by_byte = np.bincount(ends[first:] - 1, _complete(values[first:]), len(passage.ids) - 1)
        return by_byte.astype(float)


def _complete(values: Floats) -> Floats:
    if np.isnan(values).any():
        raise InputError("The server's reply lacks the log-probabilities of some tokens.")
    return values


def _byte_ends(tokens: list[str], text: str) -> np.ndarray:
    """Where each token ends. A character that two tokens share may be missing from both."""
    at, may_skip, ends = 0, 0, []
    for token in tokens:
        token = token if text.startswith(token, at) else token.replace(_BROKEN, "")
        while may_skip and not text.startswith(token, at) and not text[at : at + 1].isascii():
            at, may_skip = at + 1, may_skip - 1
        if not text.startswith(token, at):
            break
        at, may_skip = at + len(token), 1 if token else may_skip + 1
        ends.append(min(at + (not token), len(text)))
    rest = text[at:]
    is_cut = len(rest) >= max(may_skip, 1) or any(map(str.isascii, rest))
    if is_cut or len(ends) < max(len(tokens), 1):
        raise InputError(
            "The server's reply is truncated, or does not spell the text. If it shows tokens in a "
            "way of its own, give the model's --tokenizer."
        )
    return np.cumsum([0, *(len(character.encode()) for character in text)])[ends]
