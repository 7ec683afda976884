"""The code stays small enough to be read, and `verify` loads only what a certificate rests on."""

import ast
import subprocess
import sys
from collections import Counter
from dataclasses import replace
from graphlib import TopologicalSorter
from pathlib import Path

import grimp
from handmade import sentences
from tiny_bases import word_documents

import boundlm
from boundlm.legacy.model_files import read_model

SOURCE = Path(boundlm.__file__).parent
FILES = sorted(SOURCE.rglob("*.py"))
GOLDEN = Path(__file__).parent / "golden" / "format2"


def lines_in(paths):
    return sum(Path(path).read_bytes().count(b"\n") for path in paths)


def loaded_by_verify(run, store, **copies):
    script = (
        "import sys, boundlm\n"
        f"boundlm.verify({str(run)!r}, {str(store)!r}, **{copies!r})\n"
        "for name, module in list(sys.modules.items()):\n"
        "    if name.split('.')[0] == 'boundlm': print(module.__file__)"
    )
    output = subprocess.run([sys.executable, "-c", script], capture_output=True, check=True)
    paths = output.stdout.decode().splitlines()
    layers = {Path(path).relative_to(SOURCE).parts[0] for path in paths}
    assert not layers & {"ingest", "training", "report", "interop", "studies", "cli"}
    return lines_in(paths)


def test_verifying_an_evaluation_loads_at_most_5000_lines(base, tmp_path):
    boundlm.prepare(word_documents(20), store := tmp_path / "store", tokenizer=base())
    boundlm.evaluate(base(), store, tmp_path / "run")
    assert 2000 < loaded_by_verify(tmp_path / "run", store, model=str(base())) <= 5000


def test_verifying_a_model_like_the_demos_loads_at_most_7500_lines(tmp_path):
    """It has just the kinds of rung that the default recipe gives the demo."""
    file, gated = (read_model(GOLDEN / name / "model.blm") for name in ("experts", "gate"))
    file = replace(file, sections=(*file.sections[:-1], gated.sections[-1]))
    (tmp_path / "model.blm").write_bytes(file.to_bytes())
    boundlm.prepare(sentences(30), store := tmp_path / "store")
    found = boundlm.certify(tmp_path / "model.blm", store, tmp_path / "run")
    names = {rung.name for rung in found.model.rungs}
    assert found.model.experts and names == {"uniform", "memory", "unigrams", "gate"}
    assert 2000 < loaded_by_verify(tmp_path / "run", store) <= 7500


def test_the_source_does_not_grow():
    """Lower this as code goes. A feature is paid for by a deletion."""
    assert lines_in(FILES) <= 29_955


def test_no_folder_is_crowded_and_none_of_the_code_lies_at_the_top():
    counts = Counter(path.parent for path in FILES if path.name != "__init__.py")
    assert counts.pop(SOURCE) == 1 and max(counts.values()) <= 16, counts.most_common(3)


def test_no_two_classes_share_a_name():
    trees = (ast.parse(path.read_bytes()) for path in FILES)
    names = Counter(x.name for tree in trees for x in ast.walk(tree) if isinstance(x, ast.ClassDef))
    assert [name for name, count in names.items() if count > 1] == []


def test_no_import_goes_in_a_circle():
    """Those inside functions count too. The package's own names load on first use."""
    graph = grimp.build_graph("boundlm", cache_dir=None)
    modules = graph.modules - {"boundlm"}
    imports = {name: graph.find_modules_directly_imported_by(name) & modules for name in modules}
    assert set(TopologicalSorter(imports).static_order()) == modules
