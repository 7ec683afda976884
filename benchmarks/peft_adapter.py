"""An ordinary rank-8 adapter, trained with plain peft and no part of boundlm, for `evaluate`.

It writes the adapter, and as unseen.jsonl the corpus's last documents, which it does not train on.
"""

import argparse
import json
import lzma
from pathlib import Path

import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM, AutoTokenizer

BASE, UNSEEN, BATCH, POOL = "EleutherAI/pythia-14m", 500, 16, 16


def train(texts: list[str], steps: int, out: Path) -> None:
    torch.manual_seed(0)
    tokenizer = AutoTokenizer.from_pretrained(BASE)
    model = AutoModelForCausalLM.from_pretrained(BASE, dtype=torch.float32)
    model = get_peft_model(model, LoraConfig(r=8, lora_alpha=16, target_modules="all-linear"))
    optimiser = torch.optim.AdamW([x for x in model.parameters() if x.requires_grad], lr=3e-3)
    schedule = torch.optim.lr_scheduler.LinearLR(optimiser, 1, 0.02, steps)
    end = tokenizer.eos_token_id
    rows = [torch.tensor([end, *ids, end]) for ids in tokenizer(texts[: steps * BATCH]).input_ids]
    for start in range(0, len(rows), POOL * BATCH):
        pool = sorted(rows[start : start + POOL * BATCH], key=len)
        for index in torch.randperm(len(pool) // BATCH).tolist():
            batch = pool[index * BATCH : (index + 1) * BATCH]
            labels = torch.nn.utils.rnn.pad_sequence(batch, batch_first=True, padding_value=-100)
            model(input_ids=labels.clamp(min=0), labels=labels).loss.backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimiser.step()
            optimiser.zero_grad()
            schedule.step()
    model.save_pretrained(out)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("leads", type=Path, help="arxiv-leads.jsonl.xz")
    parser.add_argument("out", type=Path)
    parser.add_argument("--steps", type=int, default=600)
    given = parser.parse_args()
    with lzma.open(given.leads, "rt", encoding="utf-8") as file:
        lines = list(file)
    train(
        [json.loads(line)["text"] for line in lines[:-UNSEEN]], given.steps, given.out / "adapter"
    )
    (given.out / "unseen.jsonl").write_text("".join(lines[-UNSEEN:]), encoding="utf-8")
