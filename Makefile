PYTHON ?= python3
BIN := .venv/bin
AARCH64 := .venv/aarch64
AXE := node_modules/axe-core/axe.min.js

.PHONY: demo kernels test test-gpu test-bounds test-aarch64 wheel test-wheel lint docs bench bench-approximate embeddings

demo: .venv/ready
	$(BIN)/nearkin predict examples/loans.csv examples/applicants.csv --target repaid -k 5
	$(BIN)/python examples/digits.py

# Compile what an edit has changed. TARGETS is as in `python -m nearkin.kernels.build --help`.
kernels: .venv/ready
	$(BIN)/python -m nearkin.kernels.build $(TARGETS)

test: .venv/ready-samplers $(if $(shell command -v npm),$(AXE))
	$(MAKE) kernels TARGETS=supported
	$(BIN)/python -m pytest -n auto --maxprocesses 4 $(ARGS)

# The GPU back end's tests: on the GPU if there is one, and otherwise in Triton's interpreter.
# Several processes import PyTorch, so its bytecode must be cached.
test-gpu: export PYTHONDONTWRITEBYTECODE =
test-gpu: .venv/ready-gpu
	$(MAKE) kernels
	$(BIN)/python -m pytest -n auto --maxprocesses 8 --dist worksteal tests/backends/cuda $(ARGS)

# The engine's tests, with every index in the kernels checked.
test-bounds: .venv/ready-test
	NEARKIN_CHECK_BOUNDS=1 $(MAKE) kernels
	NEARKIN_CHECK_BOUNDS=1 $(BIN)/python -m pytest -n auto tests/search tests/voting tests/recommend

# The search's tests on an emulated Arm CPU. Needs micromamba, and Debian's qemu-user,
# libc6-arm64-cross and libstdc++6-arm64-cross.
test-aarch64: .venv/ready-aarch64
	$(MAKE) kernels TARGETS="aarch64-neondot aarch64-portable"
	PYTHONPATH=src qemu-aarch64 -L /usr/aarch64-linux-gnu $(AARCH64)/bin/python3 \
	    -m pytest tests/search tests/voting $(ARGS)

# One wheel with the kernels of every target of this architecture.
wheel: .venv/ready-release
	NEARKIN_TARGETS=all $(BIN)/uv build --quiet --wheel --clear

# The wheel and a git URL, each installed in a new environment. Neither may compile when it runs.
test-wheel: wheel
	cd / && for source in "$(CURDIR)"/dist/*.whl "git+file://$(CURDIR)"; do \
	    cache=$$(mktemp -d) && NUMBA_CACHE_DIR=$$cache \
	    "$(CURDIR)/$(BIN)/uv" run --quiet --isolated --no-project --with "$$source" \
	        --python "$(CURDIR)/$(BIN)/python" \
	        sh -ec 'nearkin predict "$$0/loans.csv" "$$0/applicants.csv"; python "$$0/digits.py"' \
	        "$(CURDIR)/examples" && rmdir $$cache || exit; \
	done

lint: .venv/ready-lint .venv/ready-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The manual as a site, in build/docs. Any warning, such as a broken link, fails the build.
docs: .venv/ready-docs
	$(BIN)/sphinx-build --quiet --fail-on-warning --fresh-env --conf-dir docs . build/docs

bench: .venv/ready-bench .venv/baselines/ready
	$(BIN)/python -m benchmarks.fit_predict --baseline-python .venv/baselines/bin/python $(ARGS)

bench-approximate: .venv/ready-bench .venv/baselines/ready
	$(BIN)/python -m benchmarks.approximate --baseline-python .venv/baselines/bin/python $(ARGS)

# The real embeddings of `make bench ARGS="--suite wide"`. Needs apt's package lists.
embeddings: .venv/baselines/ready
	.venv/baselines/bin/python -m benchmarks.embeddings

# implicit has no wheel for Python 3.15, and its source build would look for CUDA.
.venv/ready-bench: export IMPLICIT_DISABLE_CUDA = 1

# scikit-learn-intelex has no build for Python 3.15.
.venv/baselines/ready: .venv/ready-bench
	$(BIN)/uv venv --quiet --clear --no-project --python 3.14 $(@D)
	$(BIN)/uv pip install --quiet --python $(@D) --group baselines
	touch $@

# The accessibility checker of the report's tests, which are skipped without it.
$(AXE): package.json
	npm install --silent --ignore-scripts --no-package-lock --include=dev
	touch $@

.venv/ready: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet "pip>=25.1"
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

# Without dependencies, which would replace the latest scikit-learn with an older one.
.venv/ready-samplers: .venv/ready-test
	$(BIN)/python -m pip install --quiet --no-deps imbalanced-learn sklearn-compat
	touch $@

# uv installs these 5 GB several times as fast as pip.
.venv/ready-gpu: .venv/ready-test
	$(BIN)/python -m pip install --quiet --group release
	$(BIN)/uv pip install --quiet --python $(BIN)/python --requirements pyproject.toml --extra gpu
	touch $@

.venv/ready-aarch64: .venv/ready-release
	micromamba create --quiet --yes --prefix "$(CURDIR)/$(AARCH64)" --platform linux-aarch64 \
	    --channel conda-forge --no-pyc python=$$(cat .python-version)
	$(BIN)/uv pip install --quiet --python $(BIN)/python --python-platform aarch64-manylinux_2_34 \
	    --target $(AARCH64)/lib/python$$(cat .python-version)/site-packages \
	    --requirements pyproject.toml hypothesis pytest
	touch $@

.venv/ready-%: .venv/ready
	$(BIN)/python -m pip install --quiet --editable ".[all]" --group $*
	touch $@
