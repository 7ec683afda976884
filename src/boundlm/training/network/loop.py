"""The training loop: loss + price x bits, by a clock or a count of steps."""

import math

import numpy as np
import torch
from torch import Tensor

from boundlm.codec.tensors import Quantised
from boundlm.predictors.devices import within_memory
from boundlm.predictors.network.section import encode_network
from boundlm.predictors.torchrun import TorchProcesses
from boundlm.support.errors import InputError
from boundlm.support.progress import progress_bar
from boundlm.training.checkpoints import TrainingCheckpoint
from boundlm.training.network.cross_entropy import Shortlist
from boundlm.training.network.quantisers import Levels, RateAware
from boundlm.training.network.tasks import Task
from boundlm.training.recipe import TrainingSettings

_WARM_UP = 0.03
_PROBES, _LOG_LINES = 8, 100
_LEAST_STEPS = 20
_STEPS_UNREAD = 8


def _learning_rate(progress: float) -> float:
    """As a share of the peak."""
    return min(0.1 + progress / _WARM_UP, 1, 0.02 + (1 - progress) / 0.7)


def _finite(loss: Tensor) -> float:
    if not math.isfinite(value := float(loss)):
        raise InputError("Training diverged. Lower the recipe's learning_rate or first_step.")
    return value


def _clip(numbers: RateAware, most: float) -> None:
    """Hold each tensor's gradient to `most` times its usual size.

    One odd batch would otherwise move all its integers off zero, and then zero is no longer cheap.
    """
    optimiser, gradient = numbers.optimiser, numbers.latent.grad
    if (state := optimiser.state.get(numbers.latent)) and gradient is not None:
        squares = state["exp_avg_sq"] / (1 - optimiser.defaults["betas"][1] ** state["step"])
        for now, usual in zip(*(x.split(numbers.sizes) for x in (gradient, squares)), strict=True):
            now.mul_((most * ((usual.mean() + 1e-10) / now.square().mean()).sqrt()).clamp(max=1))


def _state(numbers: Levels | RateAware) -> dict[str, np.ndarray]:
    tensors = {f"numbers.{name}": value for name, value in numbers.state_dict().items()}
    for index, moments in numbers.optimiser.state_dict()["state"].items():
        tensors |= {f"{index}.{name}": value for name, value in moments.items()}
    return {name: value.cpu().numpy() for name, value in tensors.items()}


def _restore(numbers: Levels | RateAware, arrays: dict[str, np.ndarray]) -> None:
    owners: dict[str, dict[str, torch.Tensor]] = {}
    for key, array in arrays.items():
        owner, name = key.split(".")
        owners.setdefault(owner, {})[name] = torch.from_numpy(array.copy())
    numbers.load_state_dict(owners.pop("numbers"))
    state = {int(index): moments for index, moments in owners.items()}
    numbers.optimiser.load_state_dict({**numbers.optimiser.state_dict(), "state": state})


class Trainer:
    def __init__(
        self,
        task: Task,
        settings: TrainingSettings,
        checkpoint: TrainingCheckpoint,
        stage: str = "network",
    ) -> None:
        self.task, self.settings, self.checkpoint, self.stage = task, settings, checkpoint, stage
        self.processes = checkpoint.processes
        self.documents = task.data.batch_documents(settings.batch_tokens, task.spec.context)
        if 0 < 2 * settings.shortlist < task.data.vocabulary:
            task.shortlist = Shortlist(task.data, settings.shortlist)
        self.numbers: Levels | RateAware
        if settings.quantiser == "levels":
            self.numbers = Levels(task.sizes, settings, task.device)
        else:
            steps = task.first_steps(settings.first_step)
            self.numbers = RateAware(task.sizes, steps, settings, task.device, task.first_price)
        if "loop" in checkpoint.notes:
            _restore(self.numbers, checkpoint.arrays)

    @property
    def most_steps(self) -> int:
        """As many as the recipe's epochs take."""
        data, context = self.task.data, self.task.spec.context
        windows = data.tokens / data.lengths.clip(max=context).mean()
        return math.ceil(self.settings.epochs * windows / self.documents)

    def forget(self) -> None:
        """Clear the checkpoint for another network."""
        self.checkpoint.notes.pop("loop", None)
        self.checkpoint.arrays = {}

    def step(self, step: int, progress: float, price: float, clock: float) -> Tensor:
        """One update. Gives the loss, and the leader's `clock` for all processes to follow.

        They stay on the device: reading them would leave a GPU idle until the next step is queued.
        """
        numbers, processes = self.numbers, self.processes
        gradients = [torch.zeros_like(parameter) for parameter in numbers.parameters()]
        for parameter, gradient in zip(numbers.parameters(), gradients, strict=True):
            parameter.grad = gradient
        values, shared = numbers(progress), torch.zeros(2, device=self.task.device)
        shared[1].fill_(clock * processes.leads)
        own = self.task.data.chosen(step, self.documents)[processes.rank :: processes.count]
        if len(own):
            shared[0] = self.task.backward(values, step, own, 1 / self.documents)
        if processes.leads and isinstance(numbers, RateAware):
            numbers.charge(price * self.settings.price, progress)
        if processes.count > 1:
            assert isinstance(processes, TorchProcesses)
            for summand in [*gradients, shared]:
                summand.copy_(processes.total(summand))
        if self.settings.clip and isinstance(numbers, RateAware):
            _clip(numbers, self.settings.clip)
        for group in numbers.optimiser.param_groups:
            group["lr"] = group["peak"] * _learning_rate(progress)
        numbers.optimiser.step()
        return shared

    def _log(self, state: dict[str, float], losses: list[Tensor], **extra: float) -> None:
        loss = _finite(torch.stack(losses).mean())
        entry = {"stage": self.stage, "step": state["step"], "loss": loss, **extra}
        if isinstance(self.numbers, RateAware):
            bits = self.numbers.estimated_bits()
            entry["estimated_bits"] = round(bits + encode_network(self.task.spec).size_bits)
        self.checkpoint.log(**entry)
        losses.clear()

    def _probe_is_due(self, state: dict[str, float]) -> bool:
        """A probe scores a sample to renew the price, which only the leader charges."""
        rested = state["step"] - state["probed"] >= _LEAST_STEPS
        reached = state["probes"] < int(state["progress"] * _PROBES) < _PROBES
        return isinstance(self.numbers, RateAware) and self.processes.leads and rested and reached

    def run(self, steps: int, deadline_seconds: float | None = None) -> list[Quantised]:
        """Until whichever limit comes first. The deadline is on the checkpoint's clock."""
        checkpoint, numbers = self.checkpoint, self.numbers
        start = {"step": 0, "progress": 0.0, "probes": 0, "probed": 0, "began": checkpoint.seconds}
        start["price"] = math.log(2) / self.task.data.units
        state, losses = checkpoint.notes.setdefault("loop", start), []
        with within_memory(), progress_bar("Training", 1) as advance:
            while state["step"] < steps and state["progress"] < 1:
                before, clock = state["progress"], 0.0
                if deadline_seconds is not None:
                    allowed = max(deadline_seconds - state["began"], 1e-3)
                    clock = (checkpoint.seconds - state["began"]) / allowed
                loss, leaders_clock = self.step(state["step"], before, state["price"], clock)
                losses.append(loss)
                state["step"] += 1
                clock = before
                if loss.is_cpu or state["step"] % _STEPS_UNREAD == 0:
                    _finite(loss)
                    clock = float(leaders_clock)
                state["progress"] = now = min(1, max(state["step"] / steps, clock))
                passed_a_line = int(now * _LOG_LINES) > int(before * _LOG_LINES)
                if self._probe_is_due(state):
                    bound, price = self.task.probe(numbers.quantised())
                    state.update(probes=int(now * _PROBES), probed=state["step"], price=price)
                    self._log(state, losses, bound=bound, price=price)
                elif passed_a_line or (checkpoint.is_due and len(losses) >= _LEAST_STEPS):
                    self._log(state, losses)
                if checkpoint.is_due or now == 1:
                    checkpoint.arrays = _state(numbers)
                    checkpoint.save()
                advance(now)
        numbers(1.0)  # Settles the last integers.
        return self.task.finish(numbers.quantised())
