"""SmolLM2-135M-Instruct against each way in which it is deployed. Every result is verified.

It needs the `dev` extra. The copies are made in a temporary folder, and the served one is
llama-cpp-python's server on this machine, which is slow: it sorts every token's logits in Python.
"""

import argparse
import json
import lzma
import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from timing import LEADS

import boundlm
from boundlm.predictors.pretrained.library import guarded

ORIGINAL = "HuggingFaceTB/SmolLM2-135M-Instruct"
COPIES = ("bfloat16", "torchao-int8", "bitsandbytes-nf4", "Q8_0", "Q4_K_M", "served")
CONVERTER = Path(__file__).parents[1] / "scripts" / "make_gguf.py"


def gguf(folder: Path, kind: str) -> Path:
    path = folder / f"smol-{kind}.gguf"
    command = [sys.executable, CONVERTER, ORIGINAL, path, "--type", kind]
    subprocess.run(command, check=True, capture_output=True)
    return path


def checkpoint(folder: Path, copy: str) -> Path:
    with guarded(f"Cannot make the copy {copy}"):
        import transformers
        from torchao.quantization import Int8WeightOnlyConfig

        if copy == "torchao-int8":
            scheme = transformers.TorchAoConfig(Int8WeightOnlyConfig(version=2))
        else:
            scheme = transformers.BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_quant_type="nf4")
        model = transformers.AutoModelForCausalLM.from_pretrained(
            ORIGINAL, quantization_config=scheme, device_map="cpu"
        )
        model.save_pretrained(folder / copy)
        transformers.AutoTokenizer.from_pretrained(ORIGINAL).save_pretrained(folder / copy)
    return folder / copy


@contextmanager
def served(model: Path) -> Iterator[str]:
    with socket.create_server(("127.0.0.1", 0)) as free:
        host, port = free.getsockname()
    command = [sys.executable, "-m", "llama_cpp.server", "--model", model, "--model_alias", "smol"]
    command += ["--kv_overrides", "tokenizer.ggml.add_bos_token=bool:true", "--verbose", "false"]
    threads = os.environ.get("OMP_NUM_THREADS", str(os.cpu_count()))
    command += ["--n_threads", threads, "--n_threads_batch", threads]
    place, quiet = {"HOST": host, "PORT": str(port)}, subprocess.DEVNULL
    with subprocess.Popen(command, env=os.environ | place, stdout=quiet, stderr=quiet) as server:
        try:
            while server.poll() is None:
                with socket.socket() as probe:
                    if not probe.connect_ex((host, port)):
                        break
                time.sleep(0.2)
            yield f"http://{host}:{port}"
        finally:
            server.kill()


@contextmanager
def deployed(folder: Path, copy: str) -> Iterator[tuple[Any, dict[str, Any], dict[str, Any]]]:
    """The model, with options for `compare` and for `verify`."""
    if copy == "bfloat16":
        yield ORIGINAL, {"dtype": ["bfloat16", "float32"]}, {}
    elif copy == "served":
        with served(gguf(folder, "F16")) as url:
            yield "server:smol", {"server": url, "tokenizer": ORIGINAL}, {"server": url}
    else:
        path = gguf(folder, copy) if copy.startswith("Q") else checkpoint(folder, copy)
        yield path, {}, {"model": path}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_folder", type=Path, help=f"holds {LEADS}")
    parser.add_argument("--documents", type=int, default=30)
    parser.add_argument("--copies", nargs="+", choices=COPIES, default=COPIES)
    given = parser.parse_args()
    with lzma.open(given.data_folder / LEADS, "rt") as lines:
        texts = [json.loads(next(lines))["text"] for _ in range(given.documents)]
    print("| copy | typical lead | left out | agreement, at least | KL, at most | seconds |")
    for copy in given.copies:
        with tempfile.TemporaryDirectory() as name, deployed(Path(name), copy) as found:
            (model, options, copies), out, start = found, Path(name, "out"), time.perf_counter()
            result = boundlm.compare(model, ORIGINAL, texts, out, **options)
            seconds, typical = time.perf_counter() - start, result.typical
            boundlm.verify(out, texts, **copies)
        alike = f"{result.agreement.lower:.1%} | {result.kl.upper:.4f}" if result.kl else " | "
        print(
            f"| {copy} | {typical.lower:.4f} to {typical.upper:.4f} | {typical.left_out:.1%} "
            f"| {alike} | {seconds:.0f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
