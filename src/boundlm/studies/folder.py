"""A study's folder. Its plan is written first, and decides what may be resumed."""

from dataclasses import dataclass
from pathlib import Path

from boundlm.studies.outputs import FILES, RESULT
from boundlm.studies.plan import Plan
from boundlm.support.errors import InputError
from boundlm.support.files import refuse_overwrite, write_atomically
from boundlm.support.folders import replacing

PLAN = "plan.json"
_SUBFOLDERS = ("rows", "corpora")


@dataclass(frozen=True)
class StudyFolder:
    path: Path

    def check_free(self, *, force: bool, resume: bool) -> None:
        if resume and force:
            raise InputError("--resume continues and --force starts again. Give one of them.")
        refuse_overwrite(self.path / RESULT, force)
        if self._stored_plan() is None:
            for name in (PLAN, *_SUBFOLDERS, *FILES):
                if (self.path / name).exists():
                    raise InputError(f"{self.path / name} is not a study's. Choose another --out.")
        elif not (force or resume):
            raise InputError(
                f"{self.path} holds an unfinished study. Continue it with --resume, "
                "or start again with --force."
            )

    def _stored_plan(self) -> bytes | None:
        path = self.path / PLAN
        content = path.read_bytes() if path.is_file() else b""
        return content if b'"corpus_sha256"' in content else None

    def check_plan(self, plan: Plan) -> None:
        """Rows added after seeing others would not have been counted in the split of delta."""
        if self._stored_plan() not in (None, _written(plan)):
            raise InputError(
                "The unfinished study had another corpus, grid or options. "
                "Give --resume the same ones, or start again with --force."
            )

    def begin(self, plan: Plan, force: bool) -> None:
        with replacing(self.path, (*FILES, *_SUBFOLDERS) if force else ()) as draft:
            write_atomically(draft / PLAN, _written(plan))


def _written(plan: Plan) -> bytes:
    return plan.model_dump_json(indent=2).encode() + b"\n"
