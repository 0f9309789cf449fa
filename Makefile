PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready
INSTALL := $(BIN)/python -m pip install --quiet --editable

.PHONY: conformance test lint regression baseline bench docs
.PHONY: sweep mutants operators gpt2 llama resnet half liger jax

conformance: $(READY)
	$(BIN)/backcheck audit

test: lint
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

regression: $(READY)
	$(BIN)/backcheck audit --baseline reports/baseline.json

baseline: $(READY)
	$(BIN)/backcheck audit --save-baseline reports/baseline.json

bench: $(READY)
	$(BIN)/pytest benchmarks

SEEDS ?= 200
sweep: $(READY)
	$(BIN)/python tools/sweep.py --seeds $(SEEDS)

mutants: $(READY)
	$(BIN)/python tools/mutate.py

operators: $(READY)
	$(INSTALL) ".[dev,operators]"
	$(BIN)/python tools/operator_samples.py

gpt2: MODEL = distilbert/distilgpt2
llama: MODEL = HuggingFaceTB/SmolLM2-135M-Instruct
gpt2 llama: $(READY)
	$(INSTALL) ".[dev,gpt2]"
	$(BIN)/python examples/pretrained.py $(MODEL)

resnet: $(READY)
	$(BIN)/python tools/resnet.py

HALF_SEEDS ?= 101
half: $(READY)
	$(BIN)/python tools/half_table.py --seeds $(HALF_SEEDS)

# Each goes into a folder of its own, and with no dependencies, which would replace PyTorch.
liger: PACKAGES = triton==3.9.0 liger-kernel==0.8.7
jax: PACKAGES = jax==0.10.2 jaxlib==0.10.2 opt_einsum absl-py
liger jax: $(READY)
	test -d .venv/$@ || $(BIN)/python -m pip install --quiet --no-deps --target .venv/$@ $(PACKAGES)
	PYTHONPATH=.venv/$@ $(BIN)/python tools/$@_kernels.py

docs: $(READY)
	$(BIN)/python tools/reference_tables.py

$(READY): pyproject.toml constraints.txt
	@echo "Setting up .venv; PyTorch makes this take a minute or two"
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --requirement constraints.txt || \
		echo "That version of PyTorch has no wheel here; taking another"
	$(INSTALL) ".[dev]"
	$(BIN)/python -m compileall -q audit backcheck conformance impl oracle -x starters
	touch $@
