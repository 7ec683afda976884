"""Which engine runs a model. Each is imported only when it is needed."""

from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from boundlm.core.engine import Engine
from boundlm.corpus.tokenizer import Tokenizer, load_tokenizer
from boundlm.support.errors import InputError


def _transformers(model: Any, server: str | None, **options: Any) -> Engine:
    from boundlm.engines.transformers.opening import open_saved

    return open_saved(str(model), **options)


def _live(model: Any, server: str | None, **options: Any) -> Engine:
    from boundlm.engines.transformers.live import open_live

    return open_live(model, options["tokenizer"], options["base"], options["dtype"])


def _require(module: str, extra: str, model: Any) -> None:
    if find_spec(module) is None:
        raise InputError(f'{model} needs an extra. In boundlm\'s folder: pip install ".[{extra}]"')


def _gguf(model: Any, device: str | None, **options: Any) -> Engine:
    _require("llama_cpp", "gguf", model)
    from boundlm.engines.llama_cpp import LlamaCppEngine

    engine = LlamaCppEngine(Path(model).expanduser(), device)
    for name in ("dtype", "tokenizer", "revision", "subfolder"):
        if options[name] not in (None, "auto", engine.pins.get(name)):
            raise InputError(f"--{name} does not apply to {model}, which is run as it is.")
    return engine


def _served(model: Any, server: str | None, tokenizer: Any, **options: Any) -> Engine:
    _require("httpx2", "server", model)
    from boundlm.engines.server import ServerEngine

    if not isinstance(tokenizer, Tokenizer | None):
        tokenizer = load_tokenizer(str(tokenizer), options["revision"])
    return ServerEngine(str(model).removeprefix("server:"), server, tokenizer)


_ENGINES: list[tuple[Callable[[Any], bool], Callable[..., Engine]]] = [
    (lambda model: not isinstance(model, str | Path), _live),
    (lambda model: str(model).startswith("server:"), _served),
    (lambda model: str(model).lower().endswith(".gguf") and not Path(model).is_dir(), _gguf),
    (lambda model: True, _transformers),
]


def open_engine(
    model: Any,
    *,
    device: Any,
    base: Any = None,
    tokenizer: Any = None,
    dtype: str | None = None,
    revision: str | None = None,
    base_revision: str | None = None,
    subfolder: str | None = None,
    server: str | None = None,
) -> Engine:
    """`base` replaces the one that an adapter names. A whole model has no use for it."""
    opener = next(opener for is_for, opener in _ENGINES if is_for(model))
    return opener(
        model,
        device=None if device is None else str(device),
        base=base,
        tokenizer=tokenizer,
        dtype=dtype,
        revision=revision,
        base_revision=base_revision,
        subfolder=subfolder,
        server=server,
    )
