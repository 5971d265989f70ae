# make train ARGS="--env-id bigfish"    make test    (add PYTHON=python3.11 to choose the Python for .venv)
SCRIPT ?= ppo_dualadv_procgen.py
ARGS ?= --env-id fruitbot --alpha 1.0
unexport PYTHON

.PHONY: train demo script test test-quick lint gpu-check sync release setup dev
train: setup
	.venv/bin/python "$(SCRIPT)" $(ARGS)

demo: setup
	.venv/bin/python benchmark/demo.py

# make script METHOD=plr writes plr_procgen.py.
script: setup
	.venv/bin/python -m benchmark.recipes.build "$(METHOD)"

test: dev
	.venv/bin/python -m pytest -n 2 --dist worksteal

test-quick: dev
	.venv/bin/python -m pytest -n 2 --dist worksteal -m "not slow"

lint: dev
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/python tools/sync.py --lint

gpu-check: dev
	.venv/bin/python benchmark/gpu_check.py

# For maintainers: see "Changing our scripts" in docs/usage.md.
sync: dev
	.venv/bin/python tools/sync.py $(EDITED)

release: setup
	.venv/bin/python tools/record_release.py

setup: .venv/.installed
	@bash install/pytorch.sh .venv/bin/python
	@bash install/system_libraries.sh .venv/bin/python

dev: setup .venv/.installed-dev

.venv/.installed: requirements.txt constraints.txt pyproject.toml
	@bash install/venv.sh "$(PYTHON)"
	@bash install/pytorch.sh .venv/bin/python
	.venv/bin/python -m pip install --no-compile -c constraints.txt -e .
	@# pip would compile on one core. Some packages ship files that only a newer Python can parse.
	@.venv/bin/python -m compileall -qq -j 0 .venv/lib || true
	@touch $@

.venv/.installed-dev: .venv/.installed
	.venv/bin/python -m pip install -c constraints.txt -e ".[dev,baselines]"
	@touch $@
