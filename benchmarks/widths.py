"""How wide the proved intervals are, beside Student's 95% interval on the same data."""

import argparse
import time
from pathlib import Path
from statistics import NormalDist

import numpy as np

import boundlm
from boundlm.bounds.betting import Floats

BASE = "EleutherAI/pythia-14m"


def over_students(lower: float, upper: float, values: Floats) -> str:
    # Student's quantile to first order in 1 / n, which is within 1e-4 from 500 values on.
    z = NormalDist().inv_cdf(0.975)
    reach = (z + (z**3 + z) / 4 / (len(values) - 1)) * values.std(ddof=1) / np.sqrt(len(values))
    return f"{lower:.4f} to {upper:.4f}, {(upper - lower) / 2 / reach:.3f} times Student's"


def scores() -> None:
    places = np.arange(1000)
    for right in (500, 800, 950):
        mean = boundlm.certify_scores(hits := 1.0 * (places < right)).mean
        print(f"{right} of 1,000 right: {over_students(mean.lower, mean.upper, hits)}")
    for differing in (250, 100, 20):
        new, old = 1.0 * (places >= differing * 0.4), 1.0 * (places < differing * 0.4)
        old[differing:] = 1
        lead = boundlm.certify_scores(new, old).difference
        print(f"paired, {differing} differ: {over_students(lead.lower, lead.upper, new - old)}")
    pair, start = np.random.default_rng(0).random((2, 10**6)), time.process_time()
    boundlm.certify_scores(*pair)
    print(f"a million pairs of distinct scores: {time.process_time() - start:.1f} s")


def quantised(unseen: Path) -> None:
    import torch
    from torchao.quantization import Int8WeightOnlyConfig
    from transformers import AutoModelForCausalLM, TorchAoConfig

    scheme = TorchAoConfig(Int8WeightOnlyConfig())
    small = AutoModelForCausalLM.from_pretrained(
        BASE, dtype=torch.float32, quantization_config=scheme
    )
    found = boundlm.compare(small, BASE, unseen, tokenizer=BASE, require="typical>=-0.05")
    leads, typical = found.by_document["difference"].to_numpy(), found.typical
    print(f"8 bits, typical: {over_students(typical.lower, typical.upper, leads)}")
    print(f"  leaving out {typical.left_out:.2%}; agreement: {found.agreement}; KL: {found.kl}")
    print(f"  difference: {over_students(found.difference.lower, found.difference.upper, leads)}")
    itself = boundlm.compare(BASE, BASE, unseen).difference
    print(f"against itself: {itself.lower} to {itself.upper}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, nargs="?", help="what peft_adapter.py wrote")
    folder = parser.parse_args().folder
    scores()
    if folder is not None:
        quantised(folder / "unseen.jsonl")
        gain = boundlm.evaluate(folder / "adapter", folder / "unseen.jsonl").improvement
        print(f"adapter: gains {gain.empirical:.3f}, and provably {gain.bound:.3f}; {gain.typical}")
