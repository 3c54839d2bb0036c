"""The data and map sizes that the benchmarks use. Everything is seeded."""

import gzip
import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

# Where Debian's dataset-fashion-mnist puts it.
FASHION = Path(os.environ.get("FASHION_MNIST", "/usr/share/datasets/fashion-mnist"))
# Where `benchmarks.encode` puts the real embeddings.
CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "dsom-benchmarks"


def catalogue(rows=1_000_000, features=8, latent=3, seed=0):
    """A curved manifold with a little noise."""
    rng = np.random.default_rng(seed)
    a, b = rng.standard_normal((2, latent, features), np.float32)
    z = rng.standard_normal((rows, latent), np.float32)
    noise = rng.standard_normal((rows, features), np.float32)
    return np.tanh(z @ a) + 0.3 * np.sin(z @ b) + 0.05 * noise


def patches(rows=480_000, size=(3, 4), seed=0):
    """Colour patches of scikit-learn's two photographs."""
    from sklearn.datasets import load_sample_images
    from sklearn.feature_extraction.image import extract_patches_2d

    cut = [
        extract_patches_2d(image, size, max_patches=rows // 2, random_state=seed)
        for image in load_sample_images().images
    ]
    return np.concatenate(cut).reshape(-1, 3 * size[0] * size[1]).astype(np.float32) / 255


def mixture(rows=500_000, features=50, seed=0):
    """Four separated spherical Gaussians, one farther off: 4M-50D."""
    rng = np.random.default_rng(seed)
    centres = rng.standard_normal((4, features), np.float32) * np.float32([[2], [2], [2], [4]])
    return centres[rng.integers(4, size=rows)] + rng.standard_normal((rows, features), np.float32)


def fashion(rows=60_000):
    pixels = gzip.decompress((FASHION / "train-images-idx3-ubyte.gz").read_bytes())
    return np.frombuffer(pixels, np.uint8, offset=16).reshape(-1, 784)[:rows] / np.float32(255)


def uniform(rows=200_000, features=64, seed=0):
    """Noise, in which nothing can be pruned."""
    return np.random.default_rng(seed).random((rows, features), np.float32)


def cytometry(rows=400_000, features=20, seed=0):
    """Thirty populations of very unequal size, with skewed markers on an arcsinh scale."""
    rng = np.random.default_rng(seed)
    levels = rng.choice([0.0, 3.0, 5.0], (30, features), p=[0.6, 0.2, 0.2])
    population = rng.choice(30, rows, p=rng.dirichlet(np.full(30, 0.5)))
    counts = np.exp(levels[population] + 0.6 * rng.standard_normal((rows, features)))
    return np.arcsinh(counts / 5).astype(np.float32)


def embeddings(rows=80_000, features=256, seed=0):
    """Two hundred topics, in a space whose spectrum falls slowly."""
    rng = np.random.default_rng(seed)
    basis = np.linalg.qr(rng.standard_normal((features, features))).Q
    topics = rng.standard_normal((200, features))[rng.integers(200, size=rows)]
    scores = (topics + rng.standard_normal((rows, features))) / np.sqrt(np.arange(1, features + 1))
    return (scores @ basis).astype(np.float32)


def encoded(name, rows=None):
    """Real embeddings of 384 features: 30,000 "sentences", 30,522 "words" or a "corpus"."""
    if not (path := CACHE / f"{name}.npy").exists():
        raise SystemExit(f"{path} is missing: run `.venv-peers/bin/python -m benchmarks.encode`")
    return np.load(path)[:rows]


class Workload(NamedTuple):
    make: Callable[..., np.ndarray]
    shape: tuple[int, int]


WORKLOADS = {
    "catalogue": Workload(catalogue, (40, 40)),
    "patches": Workload(patches, (30, 30)),
    "mixture": Workload(mixture, (20, 20)),
    "fashion": Workload(fashion, (30, 30)),
    "uniform": Workload(uniform, (32, 32)),
    "cytometry": Workload(cytometry, (32, 32)),
    "embeddings": Workload(embeddings, (24, 40)),
    "tiles": Workload(lambda rows=100_000: patches(rows, (8, 8), seed=1), (25, 25)),
    "sentences": Workload(partial(encoded, "sentences"), (24, 24)),
    "words": Workload(partial(encoded, "words"), (24, 24)),
    "corpus": Workload(partial(encoded, "corpus"), (50, 50)),
}
