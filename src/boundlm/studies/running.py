"""`study`: plan the runs, make those that are missing, and show the result."""

import base64
import json
from pathlib import Path

from boundlm.api.options import Execution, GridClaim, GridHoldout, GridTraining
from boundlm.api.run import run, tokenised
from boundlm.api.run_folder import RUN_FILES, RunFolder
from boundlm.core.certificate.record import CERTIFICATE, Certificate
from boundlm.corpus import store
from boundlm.corpus.checking import store_named
from boundlm.corpus.reading import Reading, Source
from boundlm.ingest.prepare import open_corpus
from boundlm.predictors.builder import given_by
from boundlm.predictors.pretrained.files import ModelFiles
from boundlm.predictors.processes import join_processes
from boundlm.report.figures import confidence
from boundlm.report.templating import render
from boundlm.report.wording import warnings_of
from boundlm.studies.corpora import derive
from boundlm.studies.grid import GridOption, load_grid
from boundlm.studies.plan import StudyPlan, make_plan
from boundlm.studies.questions import STUDIES
from boundlm.studies.results import Rows, StudyResult, TrialResult, with_best
from boundlm.support.errors import InputError
from boundlm.support.keywords import public
from boundlm.support.output import OutputFolder, check_file, output_folder
from boundlm.support.progress import remark

RESULT, TABLE, PLOT, PAGE, PLAN = _FILES = (
    "study.json",
    "study.csv",
    "study.png",
    "study.html",
    "plan.json",
)
_BEST = (
    "So does a best one, picked on one corpus under one inequality: subsampled runs share delta "
    "evenly, and with all data scored picking is free. Picking across inequalities or corpora is "
    "not covered."
)


def _stale(out: Path, plan: StudyPlan, execution: Execution, source: Source) -> list[OutputFolder]:
    """The runs and corpora that must go first. Whatever may not be replaced is refused."""
    stored = json.loads((out / PLAN).read_bytes()) if (out / PLAN).exists() else {}
    asked, force = plan.model_dump(mode="json"), execution.force
    if stored and not (force or execution.resume):
        raise InputError(f"{out} holds an unfinished study. Give --resume, or else --force.")
    # Rows added after seeing others would not have been counted in the split of delta.
    if stored and stored != asked and not force:
        raise InputError(
            "The unfinished study had another corpus, grid or options. "
            "Give --resume the same ones, or start again with --force."
        )
    trials, stale = [*stored.get("trials", ()), *asked["trials"]], []
    for key, home, names in (("folder", "rows", RUN_FILES), ("corpus", "corpora", store.FILES)):
        for name in {Path(trial[key]).name for trial in trials} - {"", ".."}:
            stale.append(OutputFolder(out / home / name, names))
            for path in stale[-1].check(
                [(own := store_named(source)) and own / store.MANIFEST, source]
            ):
                check_file(path, force=force or bool(stored))
    return stale if force else []


def _result(name: str, rows: Rows, delta: float) -> StudyResult:
    notes = [f"Each bound holds with {confidence(delta)} confidence, under its own assumptions."]
    notes += [_BEST] * any(row.best for row in rows)
    notes += dict.fromkeys(line for row in rows for line in warnings_of(row.certificate))
    shown = {"question": STUDIES[name].question, "tables": STUDIES[name].tables(rows)}
    return StudyResult.checked(
        {"study": name, "delta": delta, "notes": notes, "rows": rows, **shown}, name
    )


def _files(result: StudyResult) -> dict[str, bytes | str]:
    png = STUDIES[result.study].png(result.rows)
    runs = [(row, f"boundlm verify {row.trial.folder} {row.trial.corpus}") for row in result.rows]
    page = render("study.jinja", result=result, plot=base64.b64encode(png).decode(), runs=runs)
    return {
        RESULT: result.model_dump_json(indent=2) + "\n",
        TABLE: result.to_csv(),
        PLOT: png,
        PAGE: page,
    }


@public
def study(
    name: str,
    corpus: Source,
    out: str | Path,
    *,
    preset: str = "laptop",
    grid: GridOption | None = None,
    training: GridTraining,
    claim: GridClaim,
    held_out: GridHoldout,
    reading: Reading,
    execution: Execution,
) -> StudyResult:
    """Run the sweep `name`, and write its tables, plot and page to `out`.

    `grid` is a TOML file or its content. Options from `steps` to `holdout` replace the grid's.
    """
    if name not in STUDIES:
        raise InputError(f"There is no study {name!r}. Use one of {', '.join(STUDIES)}.")
    changes = [x.model_dump(mode="json", exclude_unset=True) for x in (training, claim, held_out)]
    settings = load_grid(name, preset, grid, changes[0] | changes[1] | changes[2])
    processes, out = join_processes(execution.device), Path(out)
    with output_folder(
        out,
        _FILES,
        force=execution.force,
        resume=execution.resume,
        inputs=[corpus],
        finished=[RESULT],
        processes=processes,
    ) as folder:
        base = ModelFiles.find(settings.base) if settings.base else None
        documents, tokenizer = tokenised(corpus, settings.tokenizer or settings.base, reading)
        plan = make_plan(name, settings, documents, given_by(tokenizer, base))
        stale, rows = _stale(out, plan, execution, corpus), []
        processes.meet()
        if processes.leads:
            if execution.force:  # The plan goes first, so that no old run is ever resumed.
                folder.publish({})
            for each in stale:
                each.clear()
            folder.publish({PLAN: plan.model_dump_json(indent=2) + "\n"})
        for number, trial in enumerate(plan.trials, 1):
            remark(f"Run {number} of {len(plan.trials)}: {trial.folder}")
            source, home = out / trial.corpus, out / trial.folder
            if processes.leads and not (source / store.MANIFEST).exists():
                part = derive(documents, tokenizer, trial.variant, trial.documents, settings.seed)
                open_corpus(part, tokenizer, out=source, force=True)
            if not processes.agree(RunFolder(home).is_finished):
                options = trial.model_dump(include={"recipe", "seed", "holdout"})
                options |= settings.model_dump(include={"tokenizer", "base"}) | dict(trial.question)
                run(source, home, device=execution.device, resume=True, **options)
            seed = f"seed {trial.seed}" * (settings.seeds > 1)
            label = ", ".join(filter(None, [trial.name, trial.point, seed]))
            certificate = Certificate.read(home / CERTIFICATE)
            rows.append(TrialResult(trial=trial, certificate=certificate, label=label))
        result = _result(name, with_best(rows), settings.delta)
        if processes.leads:
            folder.publish(_files(result), keep=[PLAN])
    return result
