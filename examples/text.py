"""Quantize a pretrained sentiment classifier without calibration, and compare it with float."""

import argparse

import torch
import transformers
from reporting import print_comparison, sqnr_db
from torch import Tensor, nn

import jitquant

MODEL = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
SENTENCES = [
    "A warm, funny film that earns every one of its tears.",
    "Two hours of my life that I will never get back.",
    "The soup was cold and the waiter was colder.",
    "I expected little and came away delighted.",
    "It is not as bad as the reviews say.",
    "The battery died on the second day.",
]


class Classifier(nn.Module):
    def __init__(self, name: str) -> None:
        super().__init__()
        self.inner = transformers.AutoModelForSequenceClassification.from_pretrained(name)

    def forward(self, ids: Tensor, mask: Tensor) -> Tensor:
        return self.inner(input_ids=ids, attention_mask=mask).logits


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sentences", nargs="*", default=SENTENCES, help="default: a few short reviews")
    parser.add_argument("--model", default=MODEL, help="a text classifier on the Hugging Face hub")
    args = parser.parse_args()

    tokenizer = transformers.AutoTokenizer.from_pretrained(args.model)

    def encode(sentences: list[str]) -> tuple[Tensor, Tensor]:
        tokens = tokenizer(sentences, padding=True, truncation=True, return_tensors="pt")
        return tokens["input_ids"], tokens["attention_mask"]

    classifier = Classifier(args.model).eval()
    # The example has padding, so that the trace keeps the mask.
    model = jitquant.trace(classifier, encode(SENTENCES))
    quantized = jitquant.quantize_dynamic_jit(model, {"": jitquant.default_dynamic_qconfig})

    loaded = print_comparison(model, quantized, encode(args.sentences[:1]))
    want, got = (run(*encode(args.sentences)) for run in (model, loaded))
    for sentence, label in zip(args.sentences, got.argmax(1).tolist(), strict=True):
        print(f"{classifier.inner.config.id2label[label]:10}{sentence}")
    agreeing = int((want.argmax(1) == got.argmax(1)).sum())
    print(f"Same label as float on {agreeing} of {len(want)} sentences, at {sqnr_db(want, got):.1f} dB")


if __name__ == "__main__":
    main()
