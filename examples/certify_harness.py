"""Bound a model's score, or compare two, from lm-evaluation-harness's --log_samples files.

    python examples/certify_harness.py A.jsonl [B.jsonl] --metric acc

The format is that of lm-eval 0.4.13: a row for each example and filter, with a key per metric.
"""

import argparse
import json
import math
from pathlib import Path
from typing import Any

import boundlm

# A loss has no upper limit, so it is capped: at a blind guess, which is fixed in advance.
MOST_BITS_PER_BYTE = 8.0


def read_rows(path: Path, chosen_filter: str | None) -> dict[int, dict[str, Any]]:
    """By doc_id, as the order of the rows depends on how many processes wrote them."""
    with path.open(encoding="utf-8") as file:
        rows = [json.loads(line) for line in file if line.strip()]
    filters = sorted({row["filter"] for row in rows})
    if chosen_filter not in filters and (chosen_filter or len(filters) != 1):
        raise ValueError(f"{path} has the filters {filters}. Choose one with --filter.")
    rows = [row for row in rows if chosen_filter in (None, row["filter"])]
    by_id = {row["doc_id"]: row for row in rows}
    if len(by_id) < len(rows):
        raise ValueError(f"{path} repeats a doc_id. Give one task's file, from one run.")
    return dict(sorted(by_id.items()))


def score(row: dict[str, Any], metric: str) -> Any:
    if metric not in row["metrics"]:
        raise ValueError(f"The metrics are {row['metrics']}. Choose one with --metric.")
    if metric != "bits_per_byte":
        return row[metric]
    log_likelihood, size_bytes = row[metric]
    return min(-log_likelihood / math.log(2) / max(size_bytes, 1), MOST_BITS_PER_BYTE)


def certify(paths: list[Path], metric: str, chosen_filter: str | None = None) -> Any:
    systems = [read_rows(path, chosen_filter) for path in paths]
    examples = [{key: row["doc_hash"] for key, row in rows.items()} for rows in systems]
    if examples[0] != examples[-1]:
        raise ValueError("The files are not about the same examples. Use one task and --limit.")
    scores = [[score(row, metric) for row in rows.values()] for rows in systems]
    if metric == "bits_per_byte":
        return boundlm.certify_scores(*scores, high=MOST_BITS_PER_BYTE, higher_is_better=False)
    return boundlm.certify_scores(*scores)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("a", type=Path, help="a samples_TASK_DATE.jsonl")
    parser.add_argument("b", type=Path, nargs="?", help="another model's, on the same task")
    parser.add_argument(
        "--metric", default="acc", help="bits_per_byte, or a score from 0 (worst) to 1 (best)"
    )
    parser.add_argument("--filter", help="if the task has several, such as strict-match")
    given = parser.parse_args()
    try:
        print(certify([*filter(None, [given.a, given.b])], given.metric, given.filter))
    except KeyError as error:
        parser.error(f"A row lacks {error}. Give a samples file that --log_samples wrote.")
    except (OSError, ValueError, boundlm.InputError) as error:
        parser.error(str(error))


if __name__ == "__main__":
    main()
