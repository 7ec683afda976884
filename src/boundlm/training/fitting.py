"""A whole training run: tables or a base, then a network, then the header."""

import math

from boundlm.codec.container import ModelFile
from boundlm.codec.tensors import Quantised
from boundlm.codec.writing import default_halvings
from boundlm.predictors.loading import build, read_sections
from boundlm.predictors.network.layout import factor_count
from boundlm.predictors.network.section import encode_network
from boundlm.predictors.network.specs import NetworkSpec, base_spec
from boundlm.support.progress import remark
from boundlm.training.cache.fit import with_memory
from boundlm.training.classifier.fit import HeadTask, LabelTask
from boundlm.training.classifier.word_fitting import fit_words
from boundlm.training.job import TrainingJob
from boundlm.training.network.design import design_network
from boundlm.training.network.loop import Trainer
from boundlm.training.network.tasks import Task, TextTask
from boundlm.training.objective import Objective
from boundlm.training.planner import LEAST_GAIN, NETWORK_GAIN, Planner
from boundlm.training.recipe import TrainingSettings

_PROBE_MULTIPLICATIONS, _PROBE_TOKENS = 8e10, (2048, 100_000)
_LEAST_SPARE = 0.3
"""The share of the minutes that must be left for training, if a small network is to be scored."""


class Fitting(TrainingJob):
    def model_file(self) -> ModelFile:
        given = self.builder.given
        if given.labels and given.base and self.builder.base.is_encoder:
            file = ModelFile(given, (fit_words(self),))
        # The design comes first, so that a bad recipe is refused before any work.
        elif (spec := design_network(self)) is None or self.has_tables:
            file = self._with_tables(spec)
        elif given.labels:
            file = self._classifier(spec)
        else:
            file = self._done(self._networks(spec))
        return ModelFile.from_bytes(self.checkpoint.processes.from_leader(file.to_bytes()))

    def _done(self, model: Objective) -> ModelFile:
        self.checkpoint.log(stage="done", bits=model.size_bits, bound=model.bound)
        return model.file

    def _scored(self, spec: NetworkSpec, saved: str | None = None) -> Objective:
        """A model file in hex, or none, on a sample that this network can afford to score often."""
        fewest, most = _PROBE_TOKENS
        affordable = int(_PROBE_MULTIPLICATIONS / self.builder.backbones[spec].size)
        sample = self.data.sample(min(max(affordable, fewest), most), purpose=3)
        model = Objective.on(sample, self.data, self.question, self.builder)
        if saved is None:
            return model
        file = ModelFile.from_bytes(bytes.fromhex(saved))
        rungs, experts, _ = build(file, read_sections(file), self.builder)
        for rung, section in zip(rungs, file.sections, strict=True):
            model = model.with_rung(rung, section)
        return model.with_experts(experts, file.experts) if experts and file.experts else model

    def _network_seconds(self, task: Task, passes: int) -> float:
        """A forecast for scoring `passes` networks like the task's, and any tables."""
        once = task.scoring_seconds()
        nominal = passes * task.rung(task.unchanged()).nominal_seconds(ranked=True)
        tokens = self.documents_to_score(nominal) * self.data.lengths.mean()
        scoring = passes * once * tokens / len(task.sample.tokens)
        if self.has_tables:
            scoring += self.scoring_seconds(task.below.mixture)
        return float(2 * once + scoring / self.checkpoint.processes.count)

    def _network_deadline(self, task: Task, passes: int) -> float:
        scoring = self._network_seconds(task, passes)
        now = self.checkpoint.seconds
        if self.seconds - scoring - now >= self.seconds / 5:
            return 0.98 * self.seconds - scoring
        remark(
            f"The run may overrun its minutes: {now:.0f} s are spent, and scoring needs about "
            f"{scoring:.0f} s. Raise --minutes, or lower --samples."
        )
        return now + self.seconds / 5

    def _train(self, task: Task, settings: TrainingSettings, passes: int = 1) -> list[Quantised]:
        """`passes` networks will be scored afterwards."""
        trainer = Trainer(task, settings, self.checkpoint)
        if settings.steps is not None:
            return trainer.run(settings.steps)
        deadline = self.checkpoint.decide("deadline", lambda: self._network_deadline(task, passes))
        return trainer.run(trainer.most_steps, deadline)

    def _with_network(
        self, below: Objective, spec: NetworkSpec, settings: TrainingSettings, passes: int = 1
    ) -> Objective:
        task = TextTask(below, spec)
        return task.objective(self._train(task, settings, passes))

    def _classifier(self, spec: NetworkSpec) -> ModelFile:
        if spec.start == "scratch":
            remark("Without --base the classifier starts from random weights, and learns little.")
        empty = self._scored(spec)
        is_tuned = bool(spec.parameterisation.roles)
        task = LabelTask(empty, spec) if is_tuned else HeadTask(empty, spec, self)
        section = encode_network(spec, self._train(task, self.recipe.training))
        self.checkpoint.log(stage="done", bits=section.size_bits)
        return ModelFile(self.builder.given, (section,))

    def _with_tables(self, spec: NetworkSpec | None) -> ModelFile:
        is_optional = self.is_network_optional
        network = "never" if spec is None else "if-it-pays" if is_optional else "always"
        found = self.checkpoint.decide("tables", Planner(self, network).search)
        files, bounds = found["files"], found["bounds"]
        if spec is not None and not (is_optional and bounds[-1] < bounds[0] - NETWORK_GAIN):
            below = self._scored(spec, files[0 if is_optional else -1])
            topped = self._with_network(below, spec, self.recipe.training)
            if not is_optional or topped.bound <= self._scored(spec, files[-1]).bound - LEAST_GAIN:
                return self._done(topped)
            remark("The network does not tighten the bound, so it is left out.")
        file = ModelFile.from_bytes(bytes.fromhex(files[-1]))
        self.checkpoint.log(stage="done", bits=file.size_bits, bound=bounds[-1])
        if self.checkpoint.seconds < found["early_before"]:
            remark("The bound has stopped improving, so more time would not help.")
        return file

    def _with_small_tune(
        self, saved: str | None, spec: NetworkSpec, settings: TrainingSettings, above: int
    ) -> str | None:
        """The saved file with a small network on it, if that pays and `above` more still fit."""
        small, checkpoint, name = self.recipe.small_tune, self.checkpoint, f"small_tune_{above}"
        if name in checkpoint.notes:
            return checkpoint.notes[name]
        form = spec.parameterisation.changed(dimension=small.dimension)
        task = TextTask(below := self._scored(spec, saved), spec.changed(parameterisation=form))
        share = small.share / above

        def find_deadline() -> float | None:
            now = checkpoint.seconds
            spare = self.seconds - now - self._network_seconds(task, len(below.rungs) + 1 + above)
            return now + share * spare if spare > _LEAST_SPARE * self.seconds else None

        if (deadline := checkpoint.decide(f"{name}_deadline", find_deadline)) is None:
            return saved
        trainer = Trainer(task, settings, checkpoint, "small")
        tuned = task.objective(trainer.run(math.ceil(share * trainer.most_steps), deadline))
        trainer.forget()
        pays = saved is None or tuned.bound < below.bound - NETWORK_GAIN
        return checkpoint.decide(name, lambda: tuned.file.to_bytes().hex() if pays else saved)

    def _networks(self, spec: NetworkSpec) -> Objective:
        """Any base, then perhaps small networks, then the main one."""
        backbone, form = self.builder.backbones[spec], spec.parameterisation
        small, settings, base = self.recipe.small_tune, self.recipe.training, None
        if spec.start == "base":
            plain = base_spec(backbone.longest_context).changed(opening=spec.opening)
            file = ModelFile(self.builder.given, (encode_network(plain),), default_halvings(1))
            base = file.to_bytes().hex()
        in_two_sizes = settings.changed(price=small.price, first_step=small.first_step)
        is_smaller = 0 < 2 * small.dimension <= form.dimension or backbone.stacks
        saved = base
        if is_smaller and self.is_timed and self.question.inequality == "ladder":
            for done, surcharge in enumerate(small.surcharges):
                dearer = in_two_sizes.changed(price=surcharge * small.price)
                saved = self._with_small_tune(saved, spec, dearer, len(small.surcharges) - done)
        below = self._scored(spec, saved)
        if saved != base:
            form = form.changed(rank=round(small.growth * form.rank))
            dimension = min(round(small.growth * form.dimension), factor_count(backbone, form))
            spec = spec.changed(parameterisation=form.changed(dimension=dimension))
            settings = in_two_sizes
        remembers = bool(base and self.recipe.memory)
        remembers = remembers and with_memory(below, below.rungs[0]) is not below
        remembers = self.checkpoint.processes.agree(remembers)
        tuned = self._with_network(below, spec, settings, len(below.rungs) + 1 + remembers)
        return with_memory(tuned, tuned.rungs[-1]) if remembers else tuned
