PYTHON ?= python3
BIN := .venv/bin
GPU_PYTHON ?= $(shell $(PYTHON) -c "import torch" 2>/dev/null && echo $(PYTHON) || echo $(BIN)/python)
INSTALLED := .venv/.installed
NATIVE := $(shell find native tests benchmarks -name '*.cpp' -o -name '*.[ch]')
NEVER_IMPORTED := /(tests|jedi|pip)/

.PHONY: venv demo quick test slow-test cluster-test golden lint format docs picture dist dist-check pin bench accuracy gpu-check

demo: $(INSTALLED)
	GLOO_SOCKET_IFNAME=lo OMP_NUM_THREADS=1 $(BIN)/ranktape profile -o demo -f true \
	    $(BIN)/torchrun --standalone --local-addr 127.0.0.1 --nproc-per-node 4 examples/slow_rank.py

venv: $(INSTALLED)

quick: $(INSTALLED)
	$(BIN)/python -m compileall -q src
	$(BIN)/pytest --numprocesses $(shell env -u OMP_NUM_THREADS nproc) --dist worksteal -m 'quick and not slow'

# Compiled first, since where Python may write no bytecode each command of a test would do that.
test: $(INSTALLED)
	$(BIN)/python -m compileall -q src
	$(BIN)/pytest --numprocesses auto

slow-test: $(INSTALLED)
	.ci/install-peers ray triton torch-2.5 torch-2.0 torch-1.10 coredns firefox selenium nginx
	$(BIN)/python -m compileall -q src
	$(BIN)/pytest --numprocesses auto -m slow

cluster-test: $(INSTALLED)
	.ci/install-peers kubernetes containers coredns minio tensorflow cuda-13.5
	$(BIN)/python -m compileall -q src
	CI=true $(BIN)/pytest -m '' --whole-image --timeout 1800 tests/kube/test_cluster.py

golden: $(INSTALLED)
	REWRITE_GOLDEN=1 $(BIN)/pytest tests/golden $(ARGS)

lint: $(INSTALLED) node_modules
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo
	npm run --silent lint
	@$(BIN)/clang-format --dry-run --Werror $(NATIVE)

format: $(INSTALLED) node_modules
	npm run --silent format
	$(BIN)/ruff format
	@$(BIN)/clang-format -i $(NATIVE)

docs: $(INSTALLED)
	$(BIN)/python docs/generate.py

picture: demo
	$(BIN)/python docs/picture.py demo.ranktape docs/timeline.png

dist: $(INSTALLED)
	rm -rf dist
	PYTHON=$(BIN)/python .ci/dist dist x86_64 aarch64 pure

dist-check: $(INSTALLED)
	CI=true $(BIN)/pytest -m release tests/packaging tests/test_manual.py

pin: $(INSTALLED)
	PYTHONPATH=tests:benchmarks $(BIN)/python -m support.public

bench: $(INSTALLED)
	command -v nsys || .ci/install-peers nsys
	.ci/install-peers cuda-13.5 hta jax tensorflow
	status=0; for benchmark in nvtx_against_nsys stats_against_nsys pytorch_overhead cuda_launches \
	    windows dlprof_against_nsys viewer_against_perfetto long_job second_report many_ranks \
	    report_against_hta wait_at_end distinct_names table_checks many_dumps monitor_overhead \
	    long_monitor long_history core_wait_cost memory_overhead large_xplane \
	    "synchronous_jobs overhead"; do \
	    set -- $$benchmark; $(BIN)/python benchmarks/$$1.py $$2 || status=1; done; exit $$status

accuracy: $(INSTALLED)
	.ci/install-peers hta frameworks jax tensorflow
	status=0; for jobs in "simulated --hta" links real frameworks; do \
	    $(BIN)/python benchmarks/accuracy.py $$jobs || status=1; done; \
	$(BIN)/python benchmarks/starved_ranks.py || status=1; \
	$(BIN)/python benchmarks/synchronous_jobs.py accuracy || status=1; \
	for jobs in "" "--healthy 30"; do \
	    $(BIN)/python benchmarks/live_verdicts.py $$jobs || status=1; done; \
	$(BIN)/python benchmarks/slow_links.py || status=1; exit $$status

# GPU_PYTHON is one whose PyTorch sees the GPU. ARGS has further options, such as --quick.
gpu-check: $(INSTALLED)
	$(BIN)/ranktape gpu-check --python $(GPU_PYTHON) $(ARGS)

node_modules: package.json
	npm install --silent
	touch $@

# Python edits take effect at once. An edit under native/ builds the recorder again.
# pip would compile on one core, and everything. Some files are for a later Python, and fail.
$(INSTALLED): pyproject.toml build_backend/ranktape_build.py CMakeLists.txt $(shell find native -type f)
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --no-compile torch==2.13.0 --editable '.[dev]'
	$(BIN)/python -m compileall -qq -j 0 -x '$(NEVER_IMPORTED)' .venv/lib || true
	touch $@
