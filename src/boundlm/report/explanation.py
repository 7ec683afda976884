"""A certificate in words and tables, which the terminal and the page both show."""

from dataclasses import dataclass

from boundlm.certificate.record import Bound, Certificate
from boundlm.report.figures import Table, at_least, at_most, confidence, measured, size, title

_WARNING = "Warning: "
# A training figure within this share of the mark has no lead to certify.
_NO_LEAD = 0.01


@dataclass(frozen=True)
class Explanation:
    certificate: Certificate

    @property
    def name(self) -> str:
        """Of the line that the claim is about."""
        return "error" if "error" in self.certificate.bounds else "bits_per_token"

    @property
    def line(self) -> Bound:
        return self.certificate.bounds[self.name]

    @property
    def claim(self) -> str:
        certificate, bound = self.certificate, at_most(self.line.bound, self.name)
        start = f"With {confidence(certificate.delta)} confidence, this"
        if certificate.model.name is None:
            start += " " + size(certificate.model.bits).replace(" bytes", "-byte")
        else:
            start = f"If {certificate.model.name} never saw these documents, then w{start[1:]}"
        if self.name == "error":
            return f"{start} classifier mislabels at most {bound} of fresh documents."
        subject = "fresh documents"
        if certificate.unit == "token":
            subject = "a fresh next token, given all the corpus before it (not on fresh documents)"
        return f"{start} model averages at most {bound} bits per token on {subject}."

    @property
    def basis(self) -> str:
        certificate, corpus = self.certificate, self.certificate.corpus
        scored = f"{certificate.scored:,} draws" if certificate.subsampled else "all"
        return (
            f"{corpus.documents:,} documents, {corpus.tokens:,} tokens; {scored} scored; "
            f"unit: {certificate.unit}; inequality: {certificate.inequality}."
        )

    @property
    def yardsticks(self) -> dict[str, float]:
        """What to compare the bound with, apart from random guessing."""
        base = [rung.loss for rung in self.certificate.model.rungs if rung.name == "base"]
        found = {
            "token frequencies": self.line.token_entropy,
            "base model": base[0] if base else None,
            "majority class": self.line.majority_class,
        }
        return {name: value for name, value in found.items() if value is not None}

    @property
    def bounds(self) -> Table:
        yardsticks = self.yardsticks
        table = [["", "bound", "training", "held-out", "random guess", *yardsticks]]
        for name, line in self.certificate.bounds.items():
            cells = [measured(x, name) for x in (line.empirical, line.held_out, line.random_guess)]
            cells += [measured(x, name) if name == self.name else "" for x in yardsticks.values()]
            label = title(name) + " (vacuous)" * line.vacuous
            table.append([label, at_most(line.bound, name), *cells])
        return table

    @property
    def rungs(self) -> Table:
        rungs = self.certificate.model.rungs
        table, below = [["rung", "bits", "loss", "net gain"]], 0
        for rung in rungs:
            gain = "-" if rung.net_gain is None else at_least(rung.net_gain)
            if rung.name != "uniform":
                table.append([rung.name, f"{rung.bits - below:,}", measured(rung.loss), gain])
            below = rung.bits
        filled = [column for column in zip(*table, strict=True) if set(column[1:]) != {"-"}]
        return [list(row) for row in zip(*filled, strict=True)]

    @property
    def gap_parts(self) -> dict[str, float]:
        gap = self.line.gap
        drawn = {"subsampling": gap.subsampling} if self.certificate.subsampled else {}
        return {"message size": gap.message, **drawn, "finite corpus": gap.confidence}

    @property
    def gap(self) -> str:
        parts = [f"{name} {measured(x, self.name)}" for name, x in self.gap_parts.items()]
        total = measured(self.line.bound - self.line.empirical, self.name)
        return f"The bound is {total} above training: {', '.join(parts)}."

    @property
    def findings(self) -> list[str]:
        """Whether the bound clears the marks that matter."""
        line, found = self.line, []
        if line.vacuous:
            guess = measured(line.random_guess, self.name)
            found.append(f"The bound is vacuous: it is no better than random guessing ({guess}).")
        if line.majority_class is not None:
            beats = "beats" if line.bound < line.majority_class else "does not beat"
            error = measured(line.majority_class, self.name)
            found.append(f"The bound {beats} always naming the majority class ({error} error).")
        if (gain := self.certificate.improvement) is not None:
            proved = "no improvement certified"
            if gain.bound > 0:
                proved = (
                    f"a certified improvement of at least {at_least(gain.bound)} bits per token"
                )
            limits = f", as read here (it {'; it '.join(gain.limits)})" if gain.limits else ""
            found.append(f"Over the base{limits}: {proved} (measured: {measured(gain.empirical)}).")
        return found

    @property
    def advice(self) -> list[str]:
        """What would help, if the bound misses its mark."""
        line, certificate = self.line, self.certificate
        mark = line.random_guess if line.majority_class is None else line.majority_class
        mark = min(mark, line.random_guess)
        if line.bound < mark:
            return []
        if line.empirical >= (1 - _NO_LEAD) * mark:
            return [
                "The model has no lead even on its training data. Train longer (--minutes), or "
                "give it more documents; they may also hold no pattern to learn."
            ]
        remedies = {
            "message size": (
                f"{certificate.model.bits:,} bits are more than this corpus can pay for. Add "
                "documents, or shorten the message (in a recipe, a higher training.price or a "
                "lower parameterisation.dimension)."
            ),
            "subsampling": "Score more documents: raise --samples, or give --samples all.",
            "finite corpus": "The corpus is small for a claim at this confidence. Add documents.",
        }
        parts = self.gap_parts
        ranked = sorted(parts, key=parts.__getitem__, reverse=True)
        advice = [remedies[name] for name in ranked if parts[name] >= parts[ranked[0]] / 3]
        if certificate.inequality == "hoeffding":
            advice.append("Use --inequality ladder, which pays only for the losses' real spread.")
        if line.held_out is not None and line.held_out >= mark:
            advice.insert(0, "Held-out documents miss the mark too: the model may have memorised.")
        return advice

    @property
    def warnings(self) -> list[str]:
        return [line for line in self.certificate.assumptions if line.startswith(_WARNING)]

    @property
    def assumptions(self) -> list[str]:
        """Those that are not warnings."""
        return [line for line in self.certificate.assumptions if not line.startswith(_WARNING)]
