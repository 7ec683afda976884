"""`study`: plan the runs, make those that are missing, and show the result."""

import base64
import json
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import NamedTuple

from boundlm.api.options import Execution
from boundlm.api.run import run, tokenised
from boundlm.api.run_folder import RUN_FILES, is_finished, writing
from boundlm.core.certificate.record import CERTIFICATE, Certificate
from boundlm.corpus import store
from boundlm.corpus.checking import store_named
from boundlm.corpus.reading import Reading, Source
from boundlm.ingest.prepare import open_corpus
from boundlm.predictors.processes import join_processes
from boundlm.predictors.writing import given_by
from boundlm.report.figures import Table, confidence
from boundlm.report.page import render
from boundlm.report.wording import warnings_of
from boundlm.studies import plots, tables
from boundlm.studies.corpora import derive
from boundlm.studies.grid import GridOption, GridSettings, load_grid
from boundlm.studies.plan import StudyPlan, make_plan
from boundlm.studies.results import Rows, StudyResult, TrialResult, grouped, with_best
from boundlm.support.errors import InputError
from boundlm.support.keywords import public
from boundlm.support.output import OutputFolder, check_file
from boundlm.support.progress import remark

RESULT, PLAN = "study.json", "plan.json"
_FILES = (RESULT, "study.csv", "study.png", "study.html", PLAN)
_BEST = (
    "So does a best one, picked on one corpus under one inequality: subsampled runs share delta "
    "evenly, and with all data scored picking is free. Picking across inequalities or corpora is "
    "not covered."
)


class Study(NamedTuple):
    question: str
    draw: plots.Plot = plots.bars
    summaries: Mapping[str, Callable[[Rows], Table]] = {}
    """Further tables, by the ends of their captions."""


STUDIES = {
    "methods": Study(
        "Which compression certifies best?", plots.bars, {": bounds": tables.every_line}
    ),
    "size": Study("Where is Occam's optimum?", partial(plots.curves, "bits", "complexity term")),
    "scale": Study(
        "Do larger models find simpler solutions?", plots.sizes, {", by model size": tables.by_size}
    ),
    "data": Study(
        "How does the bound fall with the number of documents?",
        partial(plots.curves, "documents", "held-out"),
    ),
    "pretraining": Study("What is pretraining worth?"),
    "structure": Study("Is it the structure of text that gets certified?"),
}


def _run_folders(
    out: Path, plan: StudyPlan, execution: Execution, source: Source
) -> list[OutputFolder]:
    """Of this plan and the one before it, with their corpora. What must stay is refused."""
    stored = json.loads((out / PLAN).read_bytes()) if (out / PLAN).exists() else {}
    asked = plan.model_dump(mode="json")
    # Rows added after seeing others would not have been counted in the split of delta.
    if stored and not (execution.force or (execution.resume and stored == asked)):
        raise InputError(
            f"{out} holds an unfinished study. --resume continues it, but not with another "
            "corpus, grid or options. --force starts again."
        )
    trials, folders = [*stored.get("trials", ()), *asked["trials"]], []
    for key, home, files in (("folder", "rows", RUN_FILES), ("corpus", "corpora", store.FILES)):
        names = {Path(trial[key]).name for trial in trials} - {"", ".."}
        folders += [OutputFolder(out / home / name, files) for name in names]
    own_store = store_named(source)
    for folder in folders:
        for path in folder.check([source, own_store and own_store / store.MANIFEST]):
            check_file(path, force=execution.force or bool(stored))
    return folders


def _shown(name: str, rows: Rows, delta: float) -> tuple[StudyResult, dict[str, bytes | str]]:
    question, draw, summaries = STUDIES[name]
    claims, kinds = grouped(rows, lambda row: row.claim), {**summaries, "": tables.every_run}
    printed = {claim + end: kinds[end](claims[claim]) for end in kinds for claim in claims}
    notes = [f"Each bound holds with {confidence(delta)} confidence, under its own assumptions."]
    notes += [_BEST] * any(row.best for row in rows)
    notes += dict.fromkeys(line for row in rows for line in warnings_of(row.certificate))
    fields = {"study": name, "question": question, "delta": delta, "tables": printed}
    result = StudyResult.checked({**fields, "notes": notes, "rows": rows}, name)
    png = plots.png(draw, claims)
    runs = [(row, f"boundlm verify {row.trial.folder} {row.trial.corpus}") for row in rows]
    page = render("study.jinja", result=result, plot=base64.b64encode(png).decode(), runs=runs)
    contents = result.model_dump_json(indent=2) + "\n", result.to_csv(), png, page
    return result, dict(zip(_FILES, contents, strict=False))


@public
def study(
    name: str,
    corpus: Source,
    out: str | Path,
    *,
    preset: str = "laptop",
    grid: GridOption | None = None,
    changes: GridSettings,
    reading: Reading,
    execution: Execution,
) -> StudyResult:
    """Run the sweep `name`, and write its tables, plot and page to `out`.

    `grid` is a TOML file or its content. Options from `steps` to `holdout` replace the grid's.
    """
    if name not in STUDIES:
        raise InputError(f"There is no study {name!r}. Use one of {', '.join(STUDIES)}.")
    from boundlm.predictors.pretrained.files import ModelFiles  # `--help` loads no torch.

    settings = load_grid(name, preset, grid, changes.model_dump(exclude_unset=True))
    processes, out = join_processes(execution.device), Path(out)
    with writing(out, _FILES, execution, [corpus], processes, finished=[RESULT]) as folder:
        base = ModelFiles.find(str(settings.base)) if settings.base else None
        documents, tokenizer = tokenised(corpus, settings.tokenizer or settings.base, reading)
        plan = make_plan(name, settings, documents, given_by(tokenizer, base))
        stale, rows = _run_folders(out, plan, execution, corpus), []
        processes.meet()
        if processes.leads:
            if execution.force:
                folder.publish({})  # The plan goes first, so that no old run is ever resumed.
                for each in stale:
                    each.clear()
            folder.publish({PLAN: plan.model_dump_json(indent=2) + "\n"})
        for number, trial in enumerate(plan.trials, 1):
            remark(f"Run {number} of {len(plan.trials)}: {trial.folder}")
            source, home = out / trial.corpus, out / trial.folder
            if processes.leads and not (source / store.MANIFEST).exists():
                part = derive(documents, tokenizer, trial.variant, trial.documents, settings.seed)
                open_corpus(part, tokenizer, out=source, force=True)
            if not processes.agree(is_finished(home)):
                options = trial.model_dump(include={"recipe", "seed", "holdout"})
                options |= settings.model_dump(include={"tokenizer", "base"}) | dict(trial.question)
                run(source, home, device=execution.device, resume=True, **options)
            seed = f"seed {trial.seed}" * (settings.seeds > 1)
            label = ", ".join(filter(None, [trial.name, trial.point, seed]))
            certificate = Certificate.read(home / CERTIFICATE)
            rows.append(TrialResult(trial=trial, certificate=certificate, label=label))
        result, files = _shown(name, with_best(rows), settings.delta)
        if processes.leads:
            folder.publish(files, keep=[PLAN])
    return result
