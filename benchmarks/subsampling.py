"""What subsampling saves in time and costs in tightness, for one model file on one corpus."""

import argparse
import time

import boundlm


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("corpus")
    given = parser.parse_args()
    certify, baseline = boundlm.certify, None
    for samples in ("all", 10_000, 1000):
        start = time.perf_counter()
        bounds = certify(given.model, given.corpus, samples=samples).bounds
        taken = time.perf_counter() - start
        baseline = baseline or taken
        figures = ", ".join(f"{name} {(x.best or x).bound:.4f}" for name, x in bounds.items())
        print(f"--samples {samples}: {taken:.1f} s, {baseline / taken:.1f}x; {figures}")


if __name__ == "__main__":
    main()
