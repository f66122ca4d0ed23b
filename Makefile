BIN := .venv/bin

.PHONY: run demo test lint bench chaos overload flood lock

run: .venv/.run ## Start the relay
	@[ -n "$$REDIS_URL" ] || grep -qs '^REDIS_URL=.' .env || scripts/need redis-server
	@exec $(BIN)/pombo-push run

demo: .venv/.dev ## Show one message's way through a relay
	@$(BIN)/pombo-client demo

test: .venv/.dev tests/js/node_modules/.installed ## Run every test
	@scripts/need redis-server chromium nginx git curl openssl ip systemd-analyze
	scripts/loopback-only $(BIN)/pytest -n 3 --dist worksteal $(ARGS)

lint: .venv/.dev ## Check style, types and the direction of imports
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/.dev bench/js/node_modules/.installed tests/js/node_modules/.installed ## Measure the relay beside other senders
	@scripts/need redis-server nginx nginx-echo h2load go ip
	scripts/loopback-only $(BIN)/python -m bench $(ARGS)

chaos: .venv/.dev ## Lose no wake through crashes, failovers and failing services
	@scripts/need redis-server ip
	scripts/loopback-only $(BIN)/python -m bench.chaos full --seed $(or $(SEED),1)

overload flood: .venv/.dev ## Ten times the load for ten minutes; floods of envelopes
	@scripts/need redis-server ip
	scripts/loopback-only $(BIN)/python -m bench.chaos $@

LOCK := uv pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate pyproject.toml

lock: ## Bring the lock files in line with pyproject.toml (needs uv)
	$(LOCK) --extra testing --group dev -o requirements-dev.lock
	$(LOCK) --constraint requirements-dev.lock -o requirements.lock

$(BIN)/python:
	@python=$$(scripts/find-python $(PYTHON)) && PYTHON=$$python scripts/need venv && "$$python" -m venv .venv

.venv/.run: requirements.lock
.venv/.dev: requirements-dev.lock
.venv/.run .venv/.dev: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --no-deps -r $(filter %.lock,$^)
	$(BIN)/pip install --quiet --no-deps -e .
	@touch $@

%/node_modules/.installed: %/package-lock.json
	@scripts/need node npm
	@node -e 'process.exit(Number(parseInt(process.versions.node) < 20))' || { echo "Install Node.js 20 or newer, then try again"; exit 1; }
	cd $* && npm ci --ignore-scripts --no-audit --no-fund --loglevel=error
	@touch $@
