"""One writer at a time, never a mixed folder, and never a file of the user's."""

import itertools
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from boundlm import InputError
from boundlm.support.output import output_folder
from boundlm.support.ownership import is_own

GOLDEN = Path(__file__).parents[1] / "golden"
NAMES = ("certificate", "model", "scores", "report", "unfinished")
OWN = {"notes.txt": "mine", "plots/a/loss.png": "mine too"}
OLD = dict.fromkeys(("certificate", "model", "scores"), "old")
NEW = dict.fromkeys(("certificate", "model", "report"), "new")
WORK = {"unfinished/checkpoint.npz": "work"}

# Forks once for each moment, and dies with no clean-up just before that file operation.
_KILLER = f"""
import itertools, os, shutil, sys
from pathlib import Path
from boundlm.support.output import output_folder

def publish(folder, moment):
    count = itertools.count()
    def hook(event, arguments):
        if event.startswith(("os.", "open", "shutil.")) and next(count) == moment:
            os._exit(9)
    sys.addaudithook(hook)
    with output_folder(folder, {NAMES}, force=False, resume=True) as output:
        output.publish({NEW})
    os._exit(0)

home = Path(sys.argv[1])
for moment in itertools.count():
    folder = shutil.copytree(home / "old", home / str(moment))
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


def contents(folder):
    paths = (path.relative_to(folder) for path in folder.rglob("*") if path.is_file())
    return {x.as_posix(): (folder / x).read_text() for x in paths if str(x)[0] != "."}


def publish(folder, files, **options):
    with output_folder(folder, NAMES, **{"force": True, **options}) as output:
        output.publish(files)
    return folder


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
def test_a_kill_at_any_file_operation_leaves_a_whole_result_or_work_to_resume(tmp_path):
    with output_folder(filled(publish(tmp_path / "old", OLD), OWN), NAMES, force=True) as output:
        filled(output.path, WORK)
    subprocess.run([sys.executable, "-c", _KILLER, tmp_path], check=True)
    seen = set()
    for folder in itertools.takewhile(Path.exists, (tmp_path / str(n) for n in itertools.count())):
        left = contents(folder)
        result = {name: left[name] for name in NAMES if name in left}
        assert not {"old", "new"} <= set(result.values())
        assert result in (OLD, NEW) if "certificate" in result else WORK.items() <= left.items()
        seen.add(result.get("certificate"))
        assert contents(publish(folder, NEW)) == NEW | OWN
        assert [path.name for path in folder.glob(".*")] == [".boundlm-files.json"]
    assert seen == {"old", None, "new"}


def test_a_file_that_the_user_changed_or_saved_meanwhile_is_theirs(tmp_path):
    filled(publish(tmp_path / "edited", OLD), {"scores": "edited"})
    with pytest.raises(InputError, match="scores is in the way"):
        publish(tmp_path / "edited", NEW)
    with output_folder(tmp_path / "late", NAMES, force=True) as output:
        filled(output.path, {"report": "mine", **WORK})
        with pytest.raises(InputError, match="report is in the way"):
            output.publish(NEW)
    assert contents(tmp_path / "late") == {"report": "mine", **WORK}
    (tmp_path / "late" / "report").rename(tmp_path / "late" / "unfinished" / "report")
    with pytest.raises(InputError, match="unfinished is in the way"):
        publish(tmp_path / "late", NEW)


@pytest.mark.parametrize("name", ["model", "mod*"])
def test_an_input_is_never_an_output(tmp_path, name):
    with pytest.raises(InputError, match="model is an input"):
        publish(publish(tmp_path, OLD), NEW, inputs=[None, ["a text", str(tmp_path / name)]])
    assert contents(tmp_path) == OLD


def test_the_files_of_released_folders_are_known_by_their_content(tmp_path):
    folders = [
        path.parent for name in ("certificate", "store") for path in GOLDEN.rglob(f"{name}.json")
    ]
    written = [x for folder in folders for x in folder.iterdir() if "forgeries" not in x.parts]
    written = [
        x
        for x in written
        if x.suffix in (".blm", ".bin", ".npz") or x.stem in ("store", "certificate", "training")
    ]
    assert len(written) > 80 and [path for path in written if not is_own(path)] == []
    folder = shutil.copytree(GOLDEN / "format2" / "store", tmp_path / "store")
    filled(folder, dict.fromkeys(("labels.bin", "report.html", "training.jsonl"), "{}"))
    assert {x.name for x in folder.iterdir() if not is_own(x)} == {
        "labels.bin",
        "report.html",
        "training.jsonl",
    }


def test_the_folder_stays_the_one_that_a_shell_is_in_or_a_link_names(tmp_path, monkeypatch):
    monkeypatch.chdir(publish(tmp_path / "run", OLD))
    assert contents(publish(Path(), NEW)) == NEW
    (tmp_path / "link").symlink_to(tmp_path / "run")
    assert publish(tmp_path / "link", OLD).is_symlink()
    assert contents(Path()) == OLD


def test_a_second_writer_is_refused_and_the_lock_leaves_no_trace(tmp_path):
    folder = tmp_path / "runs" / "a"
    with output_folder(folder, NAMES, force=False), pytest.raises(InputError, match="Another"):
        publish(folder, NEW)
    assert not os.listdir(tmp_path)
