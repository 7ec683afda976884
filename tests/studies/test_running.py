import csv
import json

import pytest
from handmade import sentences
from tiny_bases import tiny_base, word_documents

import boundlm
from boundlm.cli import exit_code
from boundlm.report.figures import at_most
from boundlm.studies import running

TEXTS = sentences(400)
TABLES = {"network": {"use": "never"}}
NAME = "=1+1 <b>$\\nosuch$"
GRID = {
    "recipe": TABLES,
    "samples": 200,
    "rows": [{"name": NAME}, {"name": "_phrases", "recipe": {"tables": {"phrase_prices": [2]}}}],
}


def network(width, **training):
    return {
        "extends": "original",
        "tables": {"frequencies": False},
        "parameterisation": {"roles": ["embedding", "mlp", "head"]},
        "network": {"architecture": {"style": "rotary", "layers": 1, "width": width, "heads": 1}},
        "training": {"steps": 4, "batch_tokens": 128, "learning_rate": 0.03, **training},
    }


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    out = tmp_path_factory.mktemp("study")
    return out, boundlm.study("size", TEXTS, out, grid=GRID)


def test_every_row_verifies_at_its_share_of_delta_and_the_lowest_is_best(finished):
    out, result = finished
    for row in result.rows:
        assert boundlm.verify(out / row.trial.folder, TEXTS).delta == 0.025
    worse, better = sorted(result.rows, key=lambda row: row.best)
    assert (worse.best, better.best) == (False, True)
    assert better.line.bound < worse.line.bound


def test_the_files_agree_with_the_certificates_and_names_stay_text(finished):
    out, result = finished
    lines = list(csv.DictReader((out / "study.csv").read_text().splitlines()))
    assert [float(line["bound"]) for line in lines] == [row.line.bound for row in result.rows]
    assert lines[0]["name"] == f"'{NAME}"
    assert type(result).model_validate_json((out / "study.json").read_bytes()) == result
    assert (out / "study.png").read_bytes().startswith(b"\x89PNG")
    page = (out / "study.html").read_text()
    assert "&lt;b&gt;" in page
    assert "<b>" not in page


@pytest.mark.parametrize("resume", [False, True])
def test_a_finished_study_is_kept(finished, resume):
    with pytest.raises(boundlm.InputError, match="--force"):
        boundlm.study("size", TEXTS, finished[0], grid=GRID, resume=resume)


def test_resuming_runs_only_what_is_missing_of_the_same_plan(finished, tmp_path, monkeypatch):
    started = []

    def interrupted_once(corpus, out, **options):
        started.append(out.name[:2])
        if len(started) == 2:
            raise KeyboardInterrupt
        return boundlm.run(corpus, out, **options)

    monkeypatch.setattr(running, "run", interrupted_once)
    with pytest.raises(KeyboardInterrupt):
        boundlm.study("size", TEXTS, tmp_path, grid=GRID)
    with pytest.raises(boundlm.InputError, match="--resume"):
        boundlm.study("size", TEXTS, tmp_path, grid=GRID)
    for texts, changes in ((TEXTS[1:], {}), (TEXTS, {"rows": GRID["rows"][:1]})):
        with pytest.raises(boundlm.InputError, match="another corpus, grid"):
            boundlm.study("size", texts, tmp_path, grid=GRID | changes, resume=True)
    assert boundlm.study("size", TEXTS, tmp_path, grid=GRID, resume=True) == finished[1]
    assert started == ["01", "02", "02"]


def test_memorised_noise_has_a_low_loss_and_a_vacuous_bound(tmp_path):
    memoriser = {"documents": 10, "recipe": network(16, steps=150, learning_rate=0.01)}
    rows = [
        {"name": "text", "recipe": TABLES},
        {"name": "noise", "corpus": "noise", **memoriser},
        {"name": "labels", "corpus": "shuffled-labels", **memoriser},
    ]
    result = boundlm.study("structure", TEXTS, tmp_path, grid={"rows": rows})
    assert [row.line.vacuous for row in result.rows] == [False, True, True]
    assert not any(row.best for row in result.rows)
    for row in result.rows[1:]:
        assert row.line.empirical < row.line.random_guess / 3
        found = boundlm.verify(tmp_path / row.trial.folder, tmp_path / row.trial.corpus)
        assert found.corpus.documents == 8


def test_scale_reports_the_spread_over_seeds(tmp_path):
    rows = [{"name": f"${width}^$", "recipe": network(width)} for width in (4, 8)]
    result = boundlm.study("scale", TEXTS[:50], tmp_path, grid={"rows": rows, "seeds": 2})
    _, small, _ = next(iter(result.tables.values()))
    assert small[3:5] == sorted(at_most(row.line.bound) for row in result.rows[:2])
    assert result.rows[0].certificate.model.sha256 != result.rows[1].certificate.model.sha256


def test_more_documents_certify_more_and_the_table_shows_the_baseline(tmp_path):
    result = boundlm.study("data", TEXTS, tmp_path, duplicates="keep")
    heading, *lines = next(iter(result.tables.values()))
    assert [line[heading.index("documents")] for line in lines] == ["2", "6", "20", "80", "320"]
    assert result.rows[-1].line.bound < result.rows[-2].line.bound < result.rows[0].line.bound
    baseline = float(lines[-1][heading.index("token frequencies")])
    assert baseline == pytest.approx(result.rows[-1].line.token_entropy, abs=1e-3)


def test_the_pretraining_preset_compares_two_starts_of_one_base(tmp_path):
    base, out = tiny_base(tmp_path / "base"), tmp_path / "out"
    result = boundlm.study("pretraining", word_documents(30), out, base=base, steps=2)
    ladders = [[rung.name for rung in row.certificate.model.rungs] for row in result.rows]
    assert ladders == [["uniform", "base", "fine-tune"], ["uniform", "network"]]
    assert any(note.startswith("Warning: the base") for note in result.notes)


def test_methods_gives_the_error_of_the_best_part_and_names_it(tmp_path):
    result = boundlm.study("methods", TEXTS, tmp_path, grid={**GRID, "rows": GRID["rows"][1:]})
    (headings, cells, *_), _ = result.tables.values()
    line = result.rows[0].certificate.bounds["top100_error"]
    figure, part = cells[headings.index("top-100 error")].split("% ")
    assert float(figure) / 100 == pytest.approx(line.best.bound, abs=1e-4)
    assert line.best.bound < line.bound - 0.01
    assert part == f"(--rung {line.best.rung})"


def test_the_command_prints_a_table_per_inequality_and_force_starts_again(tmp_path, capsys):
    corpus, grid, out = (tmp_path / name for name in ("corpus.txt", "grid.toml", "out"))
    corpus.write_text("\n".join(TEXTS))
    row = '[[rows]]\nname = "mine"\nrecipe.network.use = "never"'
    grid.write_text(f'inequalities = ["hoeffding", "ladder"]\n{row}')
    command = ["study", "methods", str(corpus), "--out", str(out), "--grid", str(grid)]
    assert exit_code([*command, "--samples", "all"]) == 0
    printed = capsys.readouterr().out
    assert printed.count("(hoeffding): bounds") == printed.count("(ladder): bounds") == 1
    assert printed.count("top-100 error") == 2
    grid.write_text(row)
    assert exit_code([*command, "--force", "--json"]) == 0
    assert len(json.loads(capsys.readouterr().out)["rows"]) == 1
    assert [path.name for path in (out / "rows").iterdir()] == ["01-mine"]
    assert exit_code(["study", "nosuch", *command[2:]]) == 2
