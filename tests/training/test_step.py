"""The quick ways of finding a step's gradient agree with the plain one."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from handmade import CPU, scratch_spec, sentences

from boundlm import InputError
from boundlm.codec.message import Given
from boundlm.core.certificate.question import Question
from boundlm.corpus.reading import Reading
from boundlm.ingest.prepare import open_corpus
from boundlm.predictors.builder import Builder
from boundlm.predictors.devices import exact_float32
from boundlm.training.network import tasks
from boundlm.training.network.cross_entropy import Shortlist
from boundlm.training.objective import Objective
from boundlm.training.sampling import TrainingData


@pytest.fixture
def task():
    data = TrainingData(
        open_corpus(iter(sentences(64)), None, Reading(duplicates="keep")),
        np.arange(64),
        False,
        seed=0,
    )
    below = Objective.on(data.sample(50, purpose=0), data, Question(), Builder(Given(), CPU))
    spec = scratch_spec(width=16, context=32)
    return tasks.TextTask(below, spec)


def gradient(task):
    draw = torch.Generator().manual_seed(0)
    values = [(0.1 * torch.randn(size, generator=draw)).requires_grad_() for size in task.sizes]
    loss = task.backward(values, 0, np.arange(16), 1 / 16)
    return float(loss), torch.cat([value.grad for value in values])


def test_fast_linear_layers(task, monkeypatch):
    loss, plain = gradient(task)
    monkeypatch.setattr(tasks, "_ONEDNN_FROM_WIDTH", 0)
    fast_loss, fast = gradient(task)
    assert fast_loss == pytest.approx(loss, rel=1e-6)
    assert (fast - plain).norm() < 1e-5 * plain.norm()


def test_a_shortlist_is_right_on_average(task):
    loss, plain = gradient(task)
    task.shortlist = Shortlist(task.data, 128)
    draws = []
    for seed in range(25):
        task.data = replace(task.data, seed=seed)
        draws.append(gradient(task))
    losses, gradients = zip(*draws, strict=True)
    assert np.mean(losses) == pytest.approx(loss, abs=0.03)
    assert 0 < (sum(gradients) / 25 - plain).norm() < 0.04 * plain.norm()


def test_running_out_of_gpu_memory_names_a_remedy():
    with pytest.raises(InputError, match="--device cpu"), exact_float32(CPU):
        raise torch.OutOfMemoryError("CUDA out of memory.")


def test_scoring_switches_off_tf32_in_cudnn_too():
    switches = (torch.backends.cudnn.conv, torch.backends.cudnn.rnn)
    with exact_float32(CPU):
        assert [switch.fp32_precision for switch in switches] == ["ieee"] * 2
    assert [switch.fp32_precision for switch in switches] == ["tf32"] * 2
