BIN := .venv/bin
READY := .venv/.ready

.PHONY: demo test check-types run-tests benchmark install

demo: install
	$(BIN)/messor demo --out runs/demo

test: install
	.tools/bin/uv sync --frozen --compile-bytecode --group examples
	tests/packages.sh
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(MAKE) --jobs=2 --no-print-directory check-types run-tests

check-types:
	$(BIN)/mypy

# The third process uses a core while another waits for a compilation or for a test in real time.
run-tests:
	$(BIN)/pytest --numprocesses 3 --dist loadfile --no-loadscope-reorder

benchmark: install
	$(BIN)/python benchmarks/speed.py
	$(BIN)/python benchmarks/commands.py
	$(BIN)/python benchmarks/tasks.py scorer
	$(BIN)/python benchmarks/environments.py
	$(BIN)/python benchmarks/pairs.py
	$(BIN)/python benchmarks/studies.py
	$(BIN)/python benchmarks/fleets.py
	$(BIN)/python benchmarks/stopping.py
	$(BIN)/python benchmarks/trials.py

install: $(READY)

$(READY): pyproject.toml uv.lock .python-version .tools/bin/uv
	.tools/bin/uv sync --frozen --compile-bytecode
	touch $@

.tools/bin/uv:
	python3 -m venv .tools
	.tools/bin/pip install --quiet --disable-pip-version-check "uv>=0.14,<1"
