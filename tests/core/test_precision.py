"""An honest certificate verifies on any processor. Its figures may move by what is explained."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from tiny_bases import save_with_tokenizer, tiny_model, word_documents

import boundlm
from boundlm.core.certificate.precision import token_ties

OLDEST = {
    "ATEN_CPU_CAPABILITY": "default",
    "MKL_ENABLE_INSTRUCTIONS": "SSE4_2",
    "ONEDNN_MAX_CPU_ISA": "SSE41",
}


def test_a_tie_is_near_just_where_a_nudge_changes_a_hit():
    logits = np.random.default_rng(0).normal(size=(3000, 150)).round(2) + np.arange(150) * 1e-9
    logits = logits.clip(max=2.2) - np.arange(150) * 1e-9
    tokens = np.argsort(-logits, axis=1)[np.arange(3000), np.arange(3000) % 110]
    own = logits[np.arange(3000), tokens][:, None]
    others = np.where(np.arange(150) == tokens[:, None], -np.inf, logits)
    up, down = ((others > own + x).sum(axis=1)[:, None] < (1, 10, 100) for x in (0.015, -0.015))
    assert (token_ties(logits, tokens, 0.0075) == (up != down)).all() and (up != down).any(0).all()


@pytest.mark.parametrize("is_tied", [True, False])
def test_an_error_rate_may_differ_only_where_the_verifier_counts_near_ties(tmp_path, is_tied):
    model, texts = tiny_model("gpt_neox"), word_documents(6)
    with torch.no_grad():
        head = model.get_output_embeddings().weight
        head *= 1e-4 if is_tied else 1000
    save_with_tokenizer(model, tmp_path / "model")
    found = boundlm.evaluate(tmp_path / "model", texts, run := tmp_path / "run")
    stated = json.loads((run / "certificate.json").read_text())
    stated["bounds"]["top10_error"]["empirical"] -= 0.001
    (run / "certificate.json").write_text(json.dumps(stated))
    if is_tied:
        again = boundlm.verify(run, texts)
        assert again == found and "near ties" in again.unchecked[0]
    else:
        with pytest.raises(boundlm.VerificationError, match="top10_error"):
            boundlm.verify(run, texts)


def test_every_golden_run_verifies_under_the_oldest_instructions():
    legacy = Path(__file__).parents[1] / "legacy"
    names = "test_golden_runs.py", "test_format2_runs.py", "test_release2_runs.py"
    command = [sys.executable, "-m", "pytest", "-q", "-k", "verifies", *(legacy / x for x in names)]
    done = subprocess.run(command, env=os.environ | OLDEST, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-3000:]
