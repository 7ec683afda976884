"""Which engine runs a model. Each is imported only when it is needed."""

from importlib.util import find_spec
from pathlib import Path
from typing import Any

from boundlm.core.engine import Engine
from boundlm.corpus.tokenizer import Tokenizer, live_tokenizer, load_tokenizer
from boundlm.predictors.pretrained.saved import SavedModel
from boundlm.support.errors import InputError


def _require(module: str, extra: str, name: str) -> None:
    if find_spec(module) is None:
        raise InputError(f'{name} needs an extra. In boundlm\'s folder: pip install ".[{extra}]"')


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
    name = str(model) if isinstance(model, str | Path) else ""
    device, is_served = device and str(device), name.startswith("server:")
    if isinstance(tokenizer, str | Path):
        tokenizer = load_tokenizer(str(tokenizer), revision if is_served else None)
    if not name:
        from boundlm.engines.transformers.live import open_live

        return open_live(model, tokenizer, base, dtype)
    if not isinstance(tokenizer, Tokenizer | None):
        tokenizer = live_tokenizer(tokenizer)
    if is_served:
        _require("httpx2", "server", name)
        from boundlm.engines.server import ServerEngine

        return ServerEngine(name.removeprefix("server:"), server, tokenizer)
    engine: Engine
    if name.lower().endswith(".gguf") and not Path(name).is_dir():
        _require("llama_cpp", "gguf", name)
        from boundlm.engines.llama_cpp import LlamaCppEngine

        engine = LlamaCppEngine(Path(name).expanduser(), device)
        if revision or subfolder or dtype not in (None, "auto", engine.pins["dtype"]):
            raise InputError(f"--dtype does not apply to {name}, nor --revision or --subfolder.")
    elif (saved := SavedModel(name, revision, subfolder)).is_adapter:
        from boundlm.engines.transformers.adapter import open_adapter

        engine = open_adapter(saved, base, base_revision, tokenizer, device, dtype)
    else:
        from boundlm.engines.transformers.checkpoint import open_checkpoint

        engine = open_checkpoint(saved, tokenizer, device, dtype)
    if tokenizer and tokenizer.sha256 != engine.tokenizer.sha256:
        raise InputError(f"{name} has a tokenizer of its own, and is read by no other.")
    return engine
