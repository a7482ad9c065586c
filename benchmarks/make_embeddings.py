"""Makes the sets of real embeddings that `kmeans_presets.py` clusters.

    .venv-frameworks/bin/python benchmarks/make_embeddings.py eng-spa.tsv FOLDER

It writes minilm.npy, which has Tatoeba's first 100,000 distinct English sentences through
all-MiniLM-L6-v2, and mbert.npy and xlmr.npy, which have the vectors of two models' tokens. The text
of each row goes to a .txt file of the same name.
"""

import argparse
from pathlib import Path

import numpy as np
import torch
from transformers import AutoModel, AutoTokenizer

SENTENCES, BATCH = 100_000, 256


def embed_sentences(sentences: list[str]) -> np.ndarray:
    """Returns the mean of each sentence's token states, scaled to length 1."""
    name = "sentence-transformers/all-MiniLM-L6-v2"
    tokenizer, model = AutoTokenizer.from_pretrained(name), AutoModel.from_pretrained(name)
    vectors = np.empty((len(sentences), model.config.hidden_size), np.float32)
    by_length = np.argsort([len(ids) for ids in tokenizer(sentences).input_ids], kind="stable")
    for start in range(0, len(sentences), BATCH):
        rows = by_length[start : start + BATCH]
        batch = tokenizer([sentences[row] for row in rows], padding=True, return_tensors="pt")
        with torch.inference_mode():
            states = model(**batch).last_hidden_state * batch.attention_mask[..., None]
        vectors[rows] = torch.nn.functional.normalize(states.sum(1)).numpy()
    return vectors


def token_vectors(name: str) -> tuple[np.ndarray, list[str]]:
    vectors = AutoModel.from_pretrained(name).get_input_embeddings().weight.detach().numpy()
    return vectors, AutoTokenizer.from_pretrained(name).convert_ids_to_tokens(range(len(vectors)))


def save(stem: Path, vectors: np.ndarray, texts: list[str]) -> None:
    np.save(stem.with_suffix(".npy"), vectors)
    stem.with_suffix(".txt").write_text("".join(f"{text}\n" for text in texts), encoding="utf-8")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("pairs", type=Path, help="Tatoeba's pairs, with English first")
    parser.add_argument("folder", type=Path)
    options = parser.parse_args()
    lines = options.pairs.read_text(encoding="utf-8").splitlines()
    sentences = list(dict.fromkeys(line.split("\t")[0] for line in lines))[:SENTENCES]
    options.folder.mkdir(parents=True, exist_ok=True)
    save(options.folder / "minilm", embed_sentences(sentences), sentences)
    save(options.folder / "mbert", *token_vectors("google-bert/bert-base-multilingual-cased"))
    save(options.folder / "xlmr", *token_vectors("FacebookAI/xlm-roberta-base"))


if __name__ == "__main__":
    main()
