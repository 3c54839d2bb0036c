"""Make the real embeddings, once: `python -m benchmarks.encode`, in the peers' environment.

The sentences are WordNet's glosses through all-MiniLM-L6-v2. The words are that model's table.
The corpus adds WordNet's lemmas to all of its glosses, to make a large set.
"""

import os
from pathlib import Path

import numpy as np

from benchmarks.workloads import CACHE

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
WORDNET = Path(os.environ.get("WORDNET", "/usr/share/wordnet"))  # Debian's wordnet-base
SENTENCES, CORPUS = 30_000, 250_000


def lines_of(kind):
    """Of WordNet's "data" or "index" files, for every part of speech, less the licence."""
    parts = (WORDNET / f"{kind}.{part}" for part in ("noun", "verb", "adj", "adv"))
    return [line for part in parts for line in part.read_text().splitlines() if line[0] != " "]


def shuffled(texts, count):
    return np.random.default_rng(0).permutation(sorted(texts))[:count].tolist()


def main():
    from sentence_transformers import SentenceTransformer

    model = SentenceTransformer(MODEL, device="cpu")
    CACHE.mkdir(parents=True, exist_ok=True)
    np.save(CACHE / "words.npy", model[0].auto_model.get_input_embeddings().weight.detach().numpy())
    glosses = {line.partition(" | ")[2].partition('; "')[0].strip() for line in lines_of("data")}
    lemmas = {line.split()[0].replace("_", " ") for line in lines_of("index")}
    np.save(CACHE / "sentences.npy", model.encode(shuffled(glosses, SENTENCES)))
    np.save(CACHE / "corpus.npy", model.encode(shuffled(glosses | lemmas, CORPUS), batch_size=256))


if __name__ == "__main__" and not (CACHE / "corpus.npy").exists():
    main()
