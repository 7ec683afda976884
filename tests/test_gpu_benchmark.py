"""The GPU benchmark's small setting, on the CPU."""

import importlib
import json
from pathlib import Path

import pytest

import boundlm

SMALL = ["--small", "--device", "cpu", "--repeats", "1"]


@pytest.fixture
def gpu(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "benchmarks")
    return importlib.import_module("gpu")


def test_both_sides_are_timed_and_both_certificates_verify(gpu, capsys):
    assert gpu.main(SMALL) == 0
    printed = capsys.readouterr().out
    assert printed.count("of that rate") == 4
    assert printed.count("verifies on the CPU") == 2


def test_a_certificate_that_the_cpu_does_not_repeat_fails_the_run(gpu, monkeypatch, capsys):
    def run_with_a_fault(texts, out, run=boundlm.run, **options):
        run(texts, out, **options)
        stated = json.loads((out / "certificate.json").read_text())
        stated["bounds"]["bits_per_token"]["bound"] -= 0.1
        (out / "certificate.json").write_text(json.dumps(stated))

    monkeypatch.setattr(boundlm, "run", run_with_a_fault)
    monkeypatch.setattr(gpu, "time_both", lambda *_: None)
    assert gpu.main(SMALL) == 1
    assert capsys.readouterr().out.count("FAILS on the CPU") == 2
