"""Every command that writes: a user's files stay intact, and no shared file gives a secret away."""

import io
import shutil
import zipfile

import pytest
from tiny_bases import tiny_base, word_documents

from boundlm import VerificationError, run
from boundlm.api import run as running
from boundlm.cli import exit_code
from boundlm.ingest.sources import BUNDLED

SECRET = "xyzzyplugh"
PRIVATE = ("training.json", "training.jsonl")
# `$` is the folder of the inputs, and CORPUS the table in it.
COMMANDS = {
    "run": "run CORPUS --recipe $/tables.toml --holdout $/other.csv",
    "tune": "run CORPUS --base $/base --steps 1",
    "classify": "run CORPUS --label kind --base $/base --steps 1",
    "train": "train CORPUS --recipe $/gpt2.toml --steps 1 --tokenizer $/base",
    "demo": "demo --recipe $/tables.toml --samples 50 --minutes 0.01",
    "certify": "certify $/out/train CORPUS",
    "evaluate": "evaluate $/tuned CORPUS --base $/base --trained-on $/other.csv",
    "compare": "compare $/out/tune $/tuned CORPUS",
    "rank": "rank CORPUS --model $/base --model $/tuned --model $/out/tune",
    "prepare": "prepare CORPUS --tokenizer $/base",
    "compress": "compress $/tuned CORPUS --base $/base",
    "adapter": "export $/out/tune",
    "network": "export $/out/certify",
    "merged": "export $/out/compress/model.blm",
    "card": "export $/out/evaluate",
    "study": "study size CORPUS --grid $/grid.toml --base $/base",
}
CANNOT_RESUME = ("prepare", "compress", "export")


def arguments(name, home, out, corpus=None):
    words = COMMANDS[name].replace("CORPUS", str(corpus or "$/notes.csv")).split()
    target = out / "model.blm" if name == "compress" else out
    return [*(word.replace("$", str(home)) for word in words), "--out", str(target)]


def table(texts):
    """The secret is in the text, in a column that is not read, and in a row that is dropped."""
    rows = [f"{text} {SECRET},{'ab'[n % 2]},{SECRET}" for n, text in enumerate(texts)]
    return "\n".join(["text,kind,remark", *rows, f",a,{SECRET}", ""])


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    home, texts = tmp_path_factory.mktemp(SECRET), word_documents(70)
    tiny_base(home / "base")
    tiny_base(home / "tuned", seed=1)
    shape = '{ style = "gpt2", layers = 1, width = 16, heads = 2 }'
    for name, text in {
        "notes.csv": table(texts[:60]),
        "other.csv": table(texts[55:]),
        "tables.toml": 'network.use = "never"',
        "gpt2.toml": f'extends = "sublora"\nnetwork.architecture = {shape}',
        "own.toml": 'extends = "default"\ntraining.steps = 1',
        "grid.toml": '[[rows]]\nname = "mine"\nrecipe.extends = "own.toml"',
    }.items():
        (home / name).write_text(text)
    return home


@pytest.fixture(scope="module")
def written(home):
    """Runs a command once, after those whose output it reads."""

    def files(name):
        if not (out := home / "out" / name).exists():
            for other in COMMANDS:
                if f"$/out/{other}" in COMMANDS[name]:
                    files(other)
            assert exit_code(arguments(name, home, out)) == 0
        return {x.relative_to(out).as_posix(): x for x in out.rglob("*") if x.is_file()}

    return files


def unpacked(path):
    if path.suffix != ".npz":
        return path.read_bytes()
    with zipfile.ZipFile(io.BytesIO(path.read_bytes())) as archive:
        return b"".join(map(archive.read, archive.namelist()))


@pytest.mark.parametrize("name", COMMANDS)
def test_no_shared_file_holds_text_a_cell_or_a_path(name, written):
    # A store is the corpus itself, but for its manifest.
    shared = [x for x in written(name).values() if x.name not in PRIVATE and x.suffix != ".bin"]
    spellings = [SECRET.encode(x) for x in ("utf-8", "utf-16-le", "utf-32-le")]
    spellings += [str(BUNDLED.parent).encode()]
    assert shared and [x for x in shared if any(y in unpacked(x) for y in spellings)] == []


@pytest.mark.parametrize("name", COMMANDS)
def test_a_users_file_under_any_name_stays_intact(name, home, written, tmp_path, capsys):
    names = [x for x in written(name) if "/." not in f"/{x}"]
    ways = [[], ["--force"], ["--resume"]]
    if COMMANDS[name].split()[0] in CANNOT_RESUME:
        ways.pop()
    elif name != "study":
        names += ["unfinished/notes.txt", "unfinished/checkpoint.npz", "unfinished/training.jsonl"]
    mine = (home / "notes.csv").read_text()
    for number, own in enumerate(names):
        (path := tmp_path / str(number) / own).parent.mkdir(parents=True)
        path.write_text(mine)
        is_corpus = path.suffix == ".jsonl" and name != "study"
        for flags in ways[1:2] if own == "README.md" else ways:
            command = arguments(name, home, tmp_path / str(number), is_corpus and path)
            assert exit_code([*command, *flags]) == (0 if own == "README.md" else 2), own
            assert path.read_text() == mine
            if own != "README.md":
                assert "--out" in capsys.readouterr().err
                assert [x for x in (tmp_path / str(number)).rglob("*") if x.is_file()] == [path]


@pytest.mark.parametrize("name", ["run", "prepare", "study"])
def test_what_a_release_wrote_without_a_listing_is_replaced(name, home, written, tmp_path):
    written(name)
    out = shutil.copytree(
        home / "out" / name,
        tmp_path / "out",
        ignore=shutil.ignore_patterns(".*", "origins*", "names*"),
    )
    assert exit_code(arguments(name, home, out)) == 2
    assert exit_code([*arguments(name, home, out), "--force"]) == 0


def test_a_model_whose_bound_is_not_issued_is_kept(tmp_path, monkeypatch):
    def refuted(*arguments, **options):
        raise VerificationError("The held-out documents refute it.")

    options = {"recipe": {"network": {"use": "never"}}}
    with monkeypatch.context() as patch, pytest.raises(VerificationError, match="is kept as"):
        patch.setattr(running, "issue", refuted)
        run(word_documents(40), tmp_path, **options)
    assert {x.name for x in tmp_path.glob("[!.]*")} == {"model.blm", *PRIVATE}
