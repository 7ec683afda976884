"""One writer at a time, and the old files or the new ones whatever the moment of a kill."""

import itertools
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from boundlm import InputError, inspect, load
from boundlm.support import folders
from boundlm.support.folders import folder_atomically, locked, replacing, scratch_folder, settle

OWN = {"notes.txt": "mine", "plots/a/loss.png": "mine too"}
OLD = {"model": "old", "certificate": "old", "scores": "old", "unfinished/chunk": "work", **OWN}
NEW = {"model": "new", "certificate": "new", "report": "new", **OWN}

# Forks once for each moment, and dies with no clean-up just before that file operation.
_KILLER = """
import itertools, os, shutil, sys
from pathlib import Path
from boundlm import folders

def publish(folder, moment):
    count = itertools.count()
    def hook(event, arguments):
        if event.startswith(("os.", "open", "shutil.", "ctypes.")) and next(count) == moment:
            os._exit(9)
    sys.addaudithook(hook)
    with folders.locked(folder), folders.replacing(folder, ["scores", "unfinished"]) as draft:
        for name in ("model", "certificate", "report"):
            (draft / name).write_text("new")
    os._exit(0)

home = Path(sys.argv[1])
if sys.argv[2] == "journal":
    folders._MOST_LINKS = 0
for moment in itertools.count():
    folder = shutil.copytree(home / "old", home / str(moment) / "run")
    if not os.fork():
        publish(folder, moment)
    status = os.waitstatus_to_exitcode(os.wait()[1])
    assert status in (0, 9)
    if status == 0:
        break
"""


def filled(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


def contents(folder, hidden=True):
    paths = (path.relative_to(folder) for path in folder.rglob("*") if path.is_file())
    return {x.as_posix(): (folder / x).read_text() for x in paths if hidden or str(x)[0] != "."}


def publish(folder):
    with locked(folder), replacing(folder, ["scores", "unfinished"]) as draft:
        filled(draft, {name: "new" for name in NEW if name not in OWN})


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork and renameat2")
@pytest.mark.parametrize("way", ["twin", "journal"])
def test_a_kill_at_any_file_operation_leaves_the_old_or_the_new(tmp_path, way):
    filled(tmp_path / "old", OLD)
    subprocess.run([sys.executable, "-c", _KILLER, tmp_path, way], check=True)
    outcomes = []
    for home in itertools.takewhile(Path.exists, (tmp_path / str(n) for n in itertools.count())):
        at_once = contents(home / "run", hidden=False)
        whole = OLD.items() if "old" in at_once.values() else NEW.items()
        assert at_once in (OLD, NEW) if way == "twin" else at_once.items() <= whole | OLD.items()
        assert not {"old", "new"} <= set(at_once.values())
        if way == "twin":
            folders.refuse_unsettled(home / "run")
        settle(home / "run")
        outcomes.append(contents(home / "run", hidden=False))
        with locked(home / "run"):
            pass
        assert contents(home) == {f"run/{name}": text for name, text in outcomes[-1].items()}
        assert os.listdir(home) == ["run"]
    olds = outcomes.count(OLD)
    assert olds > 5 < len(outcomes) - olds
    assert outcomes == [OLD] * olds + [NEW] * (len(outcomes) - olds)


@pytest.mark.skipif(sys.platform != "linux", reason="needs renameat2")
@pytest.mark.parametrize(("is_exchanged", "left"), [(False, OLD), (True, NEW)])
def test_an_interrupt_beside_a_twin_leaves_no_trace(tmp_path, monkeypatch, is_exchanged, left):
    def exchange(one, other, real=folders._exchange):
        if is_exchanged:
            real(one, other)
        raise KeyboardInterrupt

    monkeypatch.setattr(folders, "_exchange", exchange)
    with pytest.raises(KeyboardInterrupt):
        publish(filled(tmp_path / "run", OLD))
    assert contents(tmp_path / "run") == left
    assert os.listdir(tmp_path) == ["run"]


def test_the_folder_stays_the_one_that_a_shell_is_in(tmp_path, monkeypatch):
    monkeypatch.chdir(filled(tmp_path / "run", OLD))
    publish(Path())
    assert contents(Path()) == NEW
    assert Path.cwd() == tmp_path / "run"
    assert os.listdir(tmp_path) == ["run"]


def test_a_linked_folder_stays_linked(tmp_path):
    (tmp_path / "link").symlink_to(filled(tmp_path / "run", OLD))
    publish(tmp_path / "link")
    assert (tmp_path / "link").is_symlink()
    assert contents(tmp_path / "run") == NEW


@pytest.mark.skipif(sys.platform != "linux", reason="needs renameat2")
def test_a_file_that_is_saved_while_the_twin_stands_in_is_not_lost(tmp_path, monkeypatch, capsys):
    def carry_out(original, real=folders._carry_out):
        if original.name != "run":
            filled(tmp_path / "run", {"late.txt": "saved"})
        real(original)

    monkeypatch.setattr(folders, "_carry_out", carry_out)
    publish(filled(tmp_path / "run", OLD))
    (kept,) = tmp_path.rglob("late.txt")
    assert str(kept.parent) in capsys.readouterr().err


def test_a_strangers_journal_reaches_nothing_outside_its_folder(tmp_path):
    private = filled(tmp_path / "private", OWN)
    (journal := tmp_path / "run" / folders._JOURNAL).mkdir(parents=True)
    (journal / "new").symlink_to(private)
    settle(tmp_path / "run")
    assert (contents(private), contents(tmp_path / "run")) == (OWN, {})


@pytest.mark.parametrize("name", ["", "model.blm"])
@pytest.mark.parametrize("reader", [load, inspect])
def test_a_model_that_is_still_in_the_journal_is_not_just_missing(tmp_path, reader, name):
    waiting = {f"{folders._JOURNAL}/new/model.blm": "new"}
    with pytest.raises(InputError, match=r"cut short.* repeating the command"):
        reader(filled(tmp_path, waiting) / name)
    assert contents(tmp_path) == waiting


def test_a_second_writer_is_refused_and_the_lock_leaves_no_trace(tmp_path):
    with locked(folder := tmp_path / "runs" / "a"):
        with pytest.raises(InputError, match="Another boundlm command"), locked(folder):
            pass
        with pytest.raises(InputError, match="Another boundlm command"), folder_atomically(folder):
            pass
    assert not os.listdir(tmp_path)


def test_scratch_folders_of_the_dead_are_swept_and_those_of_the_living_are_not(tmp_path):
    with scratch_folder(tmp_path) as living:
        filled(living, {"ids.bin": "tokens"})
        dead = shutil.copytree(living.parent, f"{living.parent}-dead")
        with scratch_folder(tmp_path):
            assert not os.path.exists(dead)
        assert contents(living) == {"ids.bin": "tokens"}
    assert not os.listdir(tmp_path)


def test_a_scratch_folder_is_not_swept_while_its_owner_takes_the_lock(tmp_path):
    starting = filled(tmp_path / ".boundlm-scratch-other", {folders._LOCK: ""})
    with scratch_folder(tmp_path):
        assert starting.exists()
