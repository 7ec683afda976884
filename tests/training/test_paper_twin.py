import json
import subprocess
import sys

from handmade import sentences

import boundlm
from boundlm.training.recipe import load_recipe


def test_the_twin_differs_from_the_papers_recipe_in_size_alone():
    large, small = (load_recipe(name).model_dump() for name in ("paper-124m", "paper-cpu"))
    for recipe in (large, small):
        del recipe["minutes"], recipe["parameterisation"]["dimension"]
        del recipe["training"]["batch_tokens"]
        network = recipe["network"]
        network.update(architecture=network["architecture"]["style"], context=0, stride=0)
    assert large == small


def test_the_papers_commands_under_torchrun(tmp_path):
    """As docs/studies.md gives them: a prepared store, one epoch, and no count of steps."""
    store, out = tmp_path / "store", tmp_path / "run"
    boundlm.prepare(iter(sentences(3000)), store)
    launch = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2"]
    flags = ["--recipe", "paper-cpu", "--inequality", "hoeffding", "--samples", "300", "--resume"]
    command = [*launch, "--local-addr=127.0.0.1", "-m", "boundlm", "run", store, "--out", out]
    result = subprocess.run([*command, *flags], capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stderr
    log = map(json.loads, (out / "training.jsonl").read_text().splitlines())
    losses = [entry["loss"] for entry in log if "loss" in entry]
    assert losses[-1] < losses[0] - 0.5
    assert boundlm.verify(out, store).bounds["bits_per_token"].empirical < losses[0] - 0.5
