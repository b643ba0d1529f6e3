"""Three harbours fine-tune DistilGPT2 on their logbooks. Only LoRA adapters travel, and only their sum is seen."""

import math
from typing import Any

import torch
from peft import LoraConfig, get_peft_model
from torch.utils.tensorboard import SummaryWriter
from transformers import AutoModelForCausalLM, AutoTokenizer

import fedra
import fedra.torch

MODEL = "distilbert/distilgpt2"
TRAINING = {"epochs": 2, "batch_size": 2, "learning_rate": 0.004, "schedule": "cosine"}
JOB = {"seed": 1, "secure_aggregation": {"enabled": True}, "checkpoints": {"every": 2, "keep": 2}}

# Invented entries. Each harbour keeps its last one for testing.
LOGBOOKS = [
    [
        "Harbour log: wind north, sea calm. The ferry left at six. All is well.",
        "Harbour log: wind west, sea rough. The trawler stayed in port. All is well.",
        "Harbour log: wind east, sea calm. The pilot boat left at noon. All is well.",
        "Harbour log: wind south, sea choppy. The ferry came in at nine. All is well.",
        "Harbour log: wind west, sea calm. The trawler left at five. All is well.",
    ],
    [
        "Harbour log: wind south, sea rough. The tanker waited outside. All is well.",
        "Harbour log: wind east, sea choppy. The tug left at seven. All is well.",
        "Harbour log: wind north, sea calm. The tanker came in at ten. All is well.",
        "Harbour log: wind west, sea calm. The dredger left at eight. All is well.",
        "Harbour log: wind north, sea rough. The tug stayed in port. All is well.",
    ],
    [
        "Harbour log: wind east, sea rough. The yacht stayed in port. All is well.",
        "Harbour log: wind south, sea calm. The lifeboat left at four. All is well.",
        "Harbour log: wind west, sea choppy. The mail boat came in at two. All is well.",
        "Harbour log: wind north, sea choppy. The yacht left at three. All is well.",
        "Harbour log: wind south, sea calm. The mail boat left at one. All is well.",
    ],
]


def examples(tokenizer: Any, lines: list[str]) -> list[dict[str, torch.Tensor]]:
    """A dataset of dicts, as Hugging Face models take them. Padding has the label -100, which the loss skips."""
    tokens = tokenizer(lines, padding=True, return_tensors="pt")
    return [
        {"input_ids": ids, "attention_mask": mask, "labels": ids.masked_fill(mask == 0, -100)}
        for ids, mask in zip(tokens["input_ids"], tokens["attention_mask"], strict=True)
    ]


def complete(model: Any, tokenizer: Any, prompt: str) -> str:
    tokens = tokenizer(prompt, return_tensors="pt")
    output = model.eval().generate(**tokens, max_new_tokens=16, do_sample=False, pad_token_id=tokenizer.pad_token_id)
    return str(tokenizer.decode(output[0]))


def main() -> None:
    torch.manual_seed(1)
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    tokenizer.pad_token = tokenizer.eos_token
    lora = LoraConfig(r=4, lora_alpha=32, target_modules=["c_attn"], fan_in_fan_out=True, task_type="CAUSAL_LM")
    model = get_peft_model(AutoModelForCausalLM.from_pretrained(MODEL), lora)
    adapters = fedra.torch.weights(model, trainable_only=True)
    sent, total = sum(array.size for array in adapters.values()), sum(tensor.numel() for tensor in model.parameters())
    print(f"parameters that travel: {sent} of {total}")
    print("before:", repr(complete(model, tokenizer, "Harbour log: wind")))

    def harbour(index: int) -> fedra.torch.Client:
        data = examples(tokenizer, LOGBOOKS[index])
        return fedra.torch.Client(
            model, data[:-1], data[-1:], optimizer=torch.optim.AdamW, max_grad_norm=1, keep_optimizer=True
        )

    with SummaryWriter("runs/board") as board:

        def log(record: dict[str, Any]) -> None:
            perplexity = math.exp(record["metrics"]["loss"])
            board.add_scalar("perplexity", perplexity, record["round"])
            print(f"round {record['round']}: perplexity {perplexity:.1f}")

        def train(rounds: int, **start: Any) -> fedra.Run:
            job = {**JOB, "training": {**TRAINING, "rounds": rounds}}
            return fedra.simulate(job, harbour, clients=len(LOGBOOKS), on_round=log, **start)

        run = train(4, initial=adapters)
        # Five more rounds, from that run's weights and each harbour's optimiser.
        run = train(9, extend=run)
    print("checkpoints:", *sorted(path.name for path in (run.folder / "checkpoints").iterdir()))

    fedra.torch.load(model, run.weights)
    print("after:", repr(complete(model, tokenizer, "Harbour log: wind")))


if __name__ == "__main__":
    main()
