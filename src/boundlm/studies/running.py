"""`study`: plan the runs, make those that are missing, and show the result."""

from functools import partial
from pathlib import Path

from boundlm.api.options import Execution, GridClaim, GridHoldout, GridTraining
from boundlm.api.run import run
from boundlm.api.run_folder import RunFolder
from boundlm.core.certificate.record import CERTIFICATE, Certificate
from boundlm.corpus.reading import Reading
from boundlm.corpus.tokenizer import load_tokenizer
from boundlm.ingest.prepare import Source, open_corpus
from boundlm.predictors.devices import TorchProcesses, pick_device
from boundlm.predictors.pretrained.files import ModelFiles
from boundlm.studies.corpora import check_variant, derive
from boundlm.studies.folder import StudyFolder
from boundlm.studies.grid import Grid, GridOption, load_grid
from boundlm.studies.outputs import study_files
from boundlm.studies.plan import Plan, Trial, make_plan
from boundlm.studies.questions import STUDIES
from boundlm.studies.results import StudyResult, notes, outcomes
from boundlm.support.errors import InputError
from boundlm.support.files import write_atomically
from boundlm.support.folders import replacing, settle
from boundlm.support.keywords import public
from boundlm.support.processes import Processes
from boundlm.support.progress import remark


def _certificate(
    trial: Trial, grid: Grid, out: Path, processes: Processes, device: str | None
) -> Certificate:
    folder = RunFolder(out / trial.folder)
    if processes.leads:
        settle(folder.path)
    if processes.agree((folder.path / CERTIFICATE).exists() and not folder.unfinished.exists()):
        return Certificate.read(folder.path / CERTIFICATE)
    return run(
        out / trial.corpus,
        folder.path,
        recipe=trial.recipe.model_dump(),
        seed=trial.seed,
        tokenizer=grid.tokenizer,
        base=grid.base,
        holdout=trial.holdout,
        device=device,
        resume=True,
        **trial.question.model_dump(),
    )


def _conclude(plan: Plan, certificates: list[Certificate], out: Path, writes: bool) -> StudyResult:
    kind, rows = STUDIES[plan.study], outcomes(plan, certificates)
    result = StudyResult(
        study=plan.study,
        question=kind.QUESTION,
        delta=plan.grid.delta,
        tables=kind.tables(plan, rows),
        notes=tuple(notes(rows, plan.grid.delta)),
        rows=tuple(rows),
    )
    if writes:
        files = study_files(result, partial(kind.plot, plan=plan, rows=rows), out)
        with replacing(out) as draft:
            for name, content in files.items():
                write_atomically(draft / name, content)
    return result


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
    given: dict[str, object] = {}
    for changes in (training, claim, held_out):
        given |= changes.model_dump(mode="json", exclude_unset=True)
    settings = load_grid(name, preset, grid, given)
    processes = TorchProcesses(pick_device(execution.device))
    with RunFolder(Path(out)).claimed(processes):
        return _study(name, corpus, StudyFolder(Path(out)), settings, reading, execution, processes)


def _study(
    name: str,
    corpus: Source,
    folder: StudyFolder,
    settings: Grid,
    reading: Reading,
    execution: Execution,
    processes: Processes,
) -> StudyResult:
    device, force, resume = execution.device, execution.force, execution.resume
    folder.check_free(force=force, resume=resume)
    base_name = settings.base and ModelFiles.find(settings.base).name
    tokenizer_name = settings.tokenizer or base_name
    encoder = load_tokenizer(tokenizer_name) if tokenizer_name else None
    documents = open_corpus(corpus, encoder, reading)
    encoder = encoder or load_tokenizer(documents.info.tokenizer)
    plan = make_plan(name, settings, documents)
    for trial in plan.trials:
        check_variant(trial.variant, documents)
    if resume:
        folder.check_plan(plan)
    processes.meet()
    if processes.leads:
        folder.begin(plan, force)

    certificates = []
    for number, trial in enumerate(plan.trials, 1):
        remark(f"Run {number} of {len(plan.trials)}: {trial.folder}")
        if processes.leads and not (store := folder.path / trial.corpus).exists():
            derive(documents, encoder, trial.variant, trial.documents, settings.seed, store)
        certificates.append(_certificate(trial, settings, folder.path, processes, device))
    result = _conclude(plan, certificates, folder.path, processes.leads)
    processes.meet()
    return result
