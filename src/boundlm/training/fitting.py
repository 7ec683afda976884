"""A whole training run: tables or a base, then a network, then the header."""

import math
from typing import Any

from boundlm.codec.container import ModelFile
from boundlm.codec.tensors import Quantised
from boundlm.codec.writing import default_halvings
from boundlm.corpus.batches import Batch
from boundlm.predictors.loading import build, decode, read_sections
from boundlm.predictors.mixture import Mixture
from boundlm.predictors.network.backbone import Backbone
from boundlm.predictors.network.layout import factor_count
from boundlm.predictors.network.model import opened_like
from boundlm.predictors.network.section import encode_network
from boundlm.predictors.network.specs import NetworkSpec, base_spec
from boundlm.predictors.pretrained.backbone import longest_context
from boundlm.support.errors import InputError
from boundlm.support.progress import remark
from boundlm.training.cache.fit import with_memory
from boundlm.training.classifier.fit import label_task
from boundlm.training.classifier.word_fitting import fit_words
from boundlm.training.job import TrainingJob
from boundlm.training.network import sizing
from boundlm.training.network.loop import Trainer
from boundlm.training.network.tasks import Task, TextTask
from boundlm.training.objective import Objective
from boundlm.training.planner import LEAST_GAIN, NETWORK_GAIN, Planner
from boundlm.training.recipe import TrainingSettings

_PROBE_MULTIPLICATIONS = 8e10
_PROBE_TOKENS = range(2048, 100_000)
_LEEWAY = 0.1
_LEAST_SPARE = 0.3
"""The share of the minutes that must be left for training, if a third network is to be scored."""


class Fitting(TrainingJob):
    def model_file(self) -> ModelFile:
        given = self.builder.given
        if given.labels and given.base and self.builder.base.is_encoder:
            file = ModelFile(given, (fit_words(self),))
        # Planning comes first, so that a bad recipe is refused before any work.
        elif (spec := self._plan()) and given.labels:
            backbone = self.builder.backbones[spec]
            task = label_task(self, spec, backbone, sample := self._probe_sample(backbone))
            section = encode_network(spec, self._train(task, self.recipe.training, sample, 1))
            self.checkpoint.log(stage="done", bits=section.size_bits)
            file = ModelFile(given, (section,))
        else:
            file = self._language_model(spec)
        return ModelFile.from_bytes(self.checkpoint.work.processes.from_leader(file.to_bytes()))

    def _plan(self) -> NetworkSpec | None:
        network, given, form = self.recipe.network, self.builder.given, self.recipe.parameterisation
        fields: dict[str, Any] = {"context": network.context, "seed": self.data.seed}
        if network.use == "never":
            if given.base or given.labels or not self.recipe.tables.frequencies:
                raise InputError("The recipe has no network, and tables cannot do this job.")
            return None
        if given.base:
            config = self.builder.base.settings
            blocks = config.num_hidden_layers
            fields["start"] = "random" if network.random_start else "base"
            fields["context"] = min(network.context, longest_context(config))
            if given.labels and network.depth < 1:
                fields["depth"] = math.ceil(network.depth * blocks)
        else:
            budget = sizing.multiplications(self.recipe.minutes, self.builder.device)
            shape, pays = sizing.size_network(self.data.units, given.vocabulary, budget)
            if not pays and self._is_optional:
                return None
            fields |= {"start": "scratch", "architecture": network.architecture or shape}
        fields["on_table"] = network.on_table and self._has_tables
        fields["stride"] = min(network.stride or -(-fields["context"] // 2), fields["context"])
        spec = NetworkSpec.checked(fields, "The recipe's network")
        backbone = self.builder.backbones[spec]
        if given.labels:
            form = form.changed(roles=tuple(role for role in form.roles if role != "head"))
        total = factor_count(backbone, form)
        if not total and not given.labels:
            raise InputError("The recipe trains no weights. Name some in parameterisation.roles.")
        if not (given.labels or "head" in form.roles or backbone.parameter(backbone.head).any()):
            raise InputError(
                'The rotary head starts at zero. Add "head" to parameterisation.roles.'
            )
        form = form.changed(dimension=min(form.dimension, total))
        spec = spec.changed(parameterisation=form)
        backbone = self.builder.backbones[spec]  # A base that cannot be tuned is refused here.
        is_tune = spec.start == "base" and not given.labels
        return opened_like(spec, backbone, self.builder.tokenizer) if is_tune else spec

    @property
    def _has_tables(self) -> bool:
        given = self.builder.given
        from_scratch = not given.base or self.recipe.network.random_start
        return self.recipe.tables.frequencies and from_scratch and not given.labels

    @property
    def _is_optional(self) -> bool:
        asked = self.recipe.training.steps is not None or self.builder.given.base is not None
        return self.recipe.network.use == "if-it-pays" and self._has_tables and not asked

    def _probe_sample(self, backbone: Backbone) -> Batch:
        affordable = int(_PROBE_MULTIPLICATIONS / backbone.size)
        tokens = min(max(affordable, _PROBE_TOKENS.start), _PROBE_TOKENS.stop)
        return self.data.sample(tokens, purpose=3)

    def _train(
        self,
        task: Task,
        settings: TrainingSettings,
        sample: Batch,
        passes: int,
        tables_seconds: float = 0,
    ) -> list[Quantised]:
        """`passes` networks will be scored afterwards, and tables for `tables_seconds`."""
        checkpoint = self.checkpoint
        trainer = Trainer(task, settings, checkpoint)
        if settings.steps is not None:
            return trainer.run(settings.steps)
        if "deadline" not in checkpoint.notes:
            scoring = self._network_seconds(task, sample, passes, tables_seconds)
            checkpoint.notes["deadline"] = self._network_deadline(scoring)
        return trainer.run(trainer.most_steps, checkpoint.notes["deadline"])

    def _network_seconds(
        self, task: Task, sample: Batch, passes: int, tables_seconds: float = 0
    ) -> float:
        once = task.scoring_seconds(sample)
        nominal = passes * task.rung(task.unchanged()).nominal_seconds(ranked=True)
        tokens = self.documents_to_score(nominal) * self.data.lengths.mean()
        scoring = passes * once * tokens / len(sample.tokens)
        if self.scored_documents:
            scoring += tables_seconds
        return float(2 * once + scoring / self.checkpoint.work.processes.count)

    def _network_deadline(self, scoring: float) -> float:
        """When training must end, for scoring to finish within the minutes."""
        now, total = self.checkpoint.seconds, self.recipe.minutes * 60
        if total - scoring - now >= total / 5:
            return 0.98 * total - scoring
        remark(
            f"The run may overrun its minutes: {now:.0f} s are spent, and scoring needs about "
            f"{scoring:.0f} s. Raise --minutes, or lower --samples."
        )
        return now + total / 5

    def _lower_files(self, spec: NetworkSpec | None) -> list[ModelFile]:
        """What the network could sit on, the best last."""
        if spec is not None and spec.start == "base":
            plain = base_spec(self.builder.backbones[spec].longest_context)
            section = encode_network(plain.changed(opening=spec.opening))
            return [ModelFile(self.builder.given, (section,), default_halvings(1))]
        if not self._has_tables:
            return []
        processes, files = self.checkpoint.work.processes, []
        if processes.leads:
            use = "never" if spec is None else "if-it-pays" if self._is_optional else "always"
            files = Planner(self, use).files()
        joined = processes.from_leader(" ".join(file.to_bytes().hex() for file in files).encode())
        return [ModelFile.from_bytes(bytes.fromhex(text)) for text in joined.decode().split()]

    def _scored(self, file: ModelFile | None, sample: Batch) -> tuple[Objective, Mixture | None]:
        objective = Objective.on(sample, self.data, self.question)
        if file is None:
            return objective, None
        rungs, experts, _ = build(file, read_sections(file), self.builder)
        for rung, section in zip(rungs, file.sections, strict=True):
            objective = objective.with_rung(rung, section)
        if experts and file.experts:
            objective = objective.with_experts(experts, file.experts)
        return objective, Mixture(file.charges, rungs, experts)

    @property
    def _in_two_sizes(self) -> TrainingSettings:
        small = self.recipe.small_tune
        return self.recipe.training.changed(price=small.price, first_step=small.first_step)

    def _grown(self, spec: NetworkSpec, backbone: Backbone) -> NetworkSpec:
        form, growth = spec.parameterisation, self.recipe.small_tune.growth
        form = form.changed(rank=round(growth * form.rank))
        dimension = min(round(growth * form.dimension), factor_count(backbone, form))
        return spec.changed(parameterisation=form.changed(dimension=dimension))

    def _with_small_tune(self, base: ModelFile, spec: NetworkSpec, sample: Batch) -> ModelFile:
        small, settings, checkpoint = self.recipe.small_tune, self._in_two_sizes, self.checkpoint
        notes, agree = checkpoint.notes, checkpoint.work.processes.agree
        is_smaller = 0 < 2 * small.dimension <= spec.parameterisation.dimension
        if not is_smaller or settings.steps is not None or self.question.inequality != "ladder":
            return base
        if "small_tune" not in notes:
            below, file = self._scored(base, sample)[0], base
            form = spec.parameterisation.changed(dimension=small.dimension)
            spec = spec.changed(parameterisation=form)
            task = TextTask(below, spec, self.builder.backbones[spec], None)
            if "small_deadline" not in notes:
                now, total = checkpoint.seconds, 60 * self.recipe.minutes
                spare = total - now - self._network_seconds(task, sample, passes=3)
                has_time = agree(spare > _LEAST_SPARE * total)
                notes["small_deadline"] = now + small.share * spare if has_time else None
            if notes["small_deadline"] is not None:
                trainer = Trainer(task, settings, checkpoint, "small")
                steps = math.ceil(small.share * trainer.most_steps)
                tuned = task.objective(trainer.run(steps, notes["small_deadline"]))
                if agree(tuned.bound < below.bound - NETWORK_GAIN):
                    file = tuned.file(base.given)
                trainer.forget()
            notes["small_tune"] = file.to_bytes().hex()
        return ModelFile.from_bytes(bytes.fromhex(notes["small_tune"]))

    def _with_network(self, files: list[ModelFile], spec: NetworkSpec) -> ModelFile:
        backbone = self.builder.backbones[spec]
        sample = self._probe_sample(backbone)
        under = files[0 if self._is_optional else -1] if files else None
        table, passes, seconds, settings = None, 1, 0.0, self.recipe.training
        if under is not None and spec.start == "base":
            under = self._with_small_tune(under, spec, sample)
            passes += len(under.sections)
            if len(under.sections) > 1:
                spec, settings = self._grown(spec, backbone), self._in_two_sizes
        objective, mixture = self._scored(under, sample)
        if mixture is not None and spec.start != "base":
            table, seconds = mixture.predictors[-1], self.scoring_seconds(mixture)
        remembers = False
        if mixture is not None and spec.start == "base" and self.recipe.memory:
            remembers = with_memory(objective, mixture.rungs[0]) is not objective
            remembers = self.checkpoint.work.processes.agree(remembers)
        task = TextTask(objective, spec, backbone, table)
        tensors = self._train(task, settings, sample, passes + remembers, seconds)
        network = task.rung(tensors, task.table)
        topped = objective.with_rung(network, encode_network(spec, tensors))
        if remembers:
            topped = with_memory(topped, network)
        if (
            self._is_optional
            and topped.bound > self._scored(files[-1], sample)[0].bound - LEAST_GAIN
        ):
            remark("The network does not tighten the bound, so it is left out.")
            return files[-1]
        self.checkpoint.log(stage="done", bits=int(topped.bits[-1]), bound=topped.bound)
        return topped.file(self.builder.given)

    def _language_model(self, spec: NetworkSpec | None) -> ModelFile:
        files, checkpoint = self._lower_files(spec), self.checkpoint
        bounds = checkpoint.notes.get("table_bounds", [0])
        is_outdone = checkpoint.work.processes.agree(bounds[-1] < bounds[0] - NETWORK_GAIN)
        if spec and not (self._is_optional and is_outdone):
            file = self._with_network(files, spec)
        else:
            file = files[-1]
        if files and file is files[-1]:
            checkpoint.log(stage="done", bits=file.size_bits, bound=bounds[-1])
        if checkpoint.notes.get("is_exhausted") and self.recipe.training.steps is None:
            model = decode(file, self.builder)
            deadline = self.deadline(model.mixture)
            if checkpoint.seconds < deadline - _LEEWAY * 60 * self.recipe.minutes:
                remark("The bound has stopped improving, so more time would not help.")
        return file
