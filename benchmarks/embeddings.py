"""Create the real sentence embeddings of the `wide` suite. Run as `make embeddings`.

The texts are the distinct one-line descriptions of Debian's packages, from `apt-cache dumpavail`,
and as many package names as bring them to `TEXT_COUNT`. Each is labeled with its package's section,
and embedded with all-MiniLM-L6-v2. That takes about six CPU minutes, so the result is cached. It
needs the `baselines` dependency group, since onnxruntime has no build for Python 3.15.
"""

import subprocess
from email.parser import HeaderParser
from itertools import batched

import numpy as np
from huggingface_hub import hf_hub_download
from onnxruntime import InferenceSession
from tokenizers import Tokenizer

from benchmarks.workloads import EMBEDDINGS_PATH

MODEL_REPOSITORY = "Xenova/all-MiniLM-L6-v2"
TEXT_COUNT = 70_000
QUERY_COUNT = 10_000
BATCH_SIZE = 64


def read_package_texts(rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Return up to `TEXT_COUNT` distinct texts in random order, and the section of each."""
    listing = subprocess.check_output(["apt-cache", "dumpavail"], text=True)
    packages = [HeaderParser().parsestr(record) for record in listing.strip().split("\n\n")]
    order = rng.permutation(len(packages))
    sections_by_text = {}
    for field in "Description", "Package":
        for package in (packages[index] for index in order):
            # The model's tokenizer ignores letter case.
            text = package.get(field, "").partition("\n")[0].lower()
            sections_by_text.setdefault(text, package.get("Section", ""))
    texts, sections = rng.permutation(list(sections_by_text.items())[:TEXT_COUNT]).T
    return texts, sections


def embed_texts(texts: list[str]) -> np.ndarray:
    """Return the mean of each text's token embeddings, scaled to unit norm, in float32."""
    tokenizer = Tokenizer.from_file(hf_hub_download(MODEL_REPOSITORY, "tokenizer.json"))
    tokenizer.padding = None
    session = InferenceSession(hf_hub_download(MODEL_REPOSITORY, "onnx/model.onnx"))
    token_ids = [encoding.ids for encoding in map(tokenizer.compile().encode, texts)]
    lengths = np.array([len(ids) for ids in token_ids])
    embeddings = np.empty((len(texts), session.get_outputs()[0].shape[-1]), np.float32)
    # The texts of a batch have one length, so there is no padding to compute or to mask.
    for length in np.unique(lengths):
        for batch in batched(np.flatnonzero(lengths == length), BATCH_SIZE, strict=False):
            input_ids = np.array([token_ids[index] for index in batch])
            inputs = {
                "input_ids": input_ids,
                "attention_mask": np.ones_like(input_ids),
                "token_type_ids": np.zeros_like(input_ids),
            }
            embeddings[list(batch)] = session.run(None, inputs)[0].mean(axis=1)
    return embeddings / np.linalg.norm(embeddings, axis=1, keepdims=True)


def main() -> None:
    texts, sections = read_package_texts(np.random.default_rng(0))
    embeddings = embed_texts(texts.tolist())
    labels = np.unique(sections, return_inverse=True)[1]
    EMBEDDINGS_PATH.parent.mkdir(parents=True, exist_ok=True)
    np.savez(
        EMBEDDINGS_PATH,
        train=embeddings[QUERY_COUNT:],
        labels=labels[QUERY_COUNT:],
        queries=embeddings[:QUERY_COUNT],
        query_labels=labels[:QUERY_COUNT],
    )
    print(f"Wrote {len(embeddings):,} embeddings to {EMBEDDINGS_PATH}")


if __name__ == "__main__":
    main()
