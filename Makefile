PYTHON ?= python3
# For the peers that have no build for today's Python.
OLDER_PYTHON ?= python3.12
DEMO = build/demo

.PHONY: demo test lint bench

demo: .venv-demo/installed
	@mkdir -p $(DEMO)
	.venv-demo/bin/dsom train examples/mfeat.parquet --label digit --shape 12x12 --lattice hex \
		--schedule udl --workers 2 --checkpoint-every 0.5 --store $(DEMO)/mfeat.zarr --overwrite
	.venv-demo/bin/dsom report $(DEMO)/mfeat.zarr --data examples/mfeat.parquet \
		--output $(DEMO)/report.html --overwrite
	@echo "Open $(DEMO)/report.html in a browser."

test: .venv/installed
	.venv/bin/pytest -n 2 --dist loadfile

lint: .venv/installed
	.venv/bin/ruff check
	.venv/bin/ruff format --check
	.venv/bin/mypy
	.venv/bin/lint-imports

# Where these are set they slow BLAS, and with it the floor and the peers.
bench: BENCH = env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE .venv/bin/python -m
bench: .venv/installed .venv-peers/installed .venv-somoclu/installed .venv-flowsom/installed .venv-sparse-som/installed \
		.venv-superkmeans/installed
	.venv-peers/bin/python -m benchmarks.encode
	$(BENCH) benchmarks.peers --plot docs/peers.png
	$(BENCH) benchmarks.avx2 peers --fastest
	$(BENCH) benchmarks.peers --sequential
	$(BENCH) benchmarks.kmeans
	$(BENCH) benchmarks.epochs
	$(BENCH) benchmarks.avx2 epochs
	$(BENCH) benchmarks.kmer
	$(BENCH) benchmarks.scaling
	$(BENCH) benchmarks.startup
	$(BENCH) benchmarks.features
	$(BENCH) benchmarks.cytometry
	$(BENCH) benchmarks.catalogues
	$(BENCH) benchmarks.sparse
	$(BENCH) benchmarks.formats
	$(BENCH) benchmarks.reading
	$(BENCH) benchmarks.inspection
	$(BENCH) benchmarks.clustering
	$(BENCH) benchmarks.imputation
	$(BENCH) benchmarks.outliers
	$(BENCH) benchmarks.supervised

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	.venv/bin/pip install --quiet --editable ".[dev]"
	touch $@

.venv-demo/installed: pyproject.toml
	$(PYTHON) -m venv .venv-demo
	.venv-demo/bin/pip install --quiet --editable ".[plot]"
	touch $@

.venv-peers/installed:
	$(PYTHON) -m venv .venv-peers
	.venv-peers/bin/pip install --quiet torch fastersom xpysom minisom faiss-cpu scikit-learn \
		sentence-transformers
	touch $@

.venv-superkmeans/installed:
	$(OLDER_PYTHON) -m venv .venv-superkmeans
	.venv-superkmeans/bin/pip install --quiet superkmeans
	touch $@

.venv-flowsom/installed:
	$(OLDER_PYTHON) -m venv .venv-flowsom
	.venv-flowsom/bin/pip install --quiet flowsom==0.2.2
	touch $@

.venv-sparse-som/installed:
	$(OLDER_PYTHON) -m venv .venv-sparse-som
	.venv-sparse-som/bin/pip install --quiet "numpy<2" scipy setuptools wheel cython
	-.venv-sparse-som/bin/pip install --quiet --no-build-isolation sparse-som
	touch $@

# Somoclu builds only against NumPy 1, and with no nvcc on the path. If it fails, it is left out.
.venv-somoclu/installed:
	$(OLDER_PYTHON) -m venv .venv-somoclu
	.venv-somoclu/bin/pip install --quiet "numpy<2" setuptools wheel scipy matplotlib
	-PATH=/usr/bin:/bin .venv-somoclu/bin/pip install --quiet --no-build-isolation somoclu
	touch $@
