# make install                                             put the dra-conformance command into .venv/bin
# make e2e [LANE=name] [KUBERNETES=1.33.4] [ARGS="..."]    set up everything and run a lane
# make gate [KUBERNETES=1.33.4] [ARGS="..."]               run every release lane that applies, for one verdict
# make explore [KUBERNETES=1.33.4] [ARGS="..."]            look for bugs that no test knows of
# make test                                                set up everything and run the project's own tests
# make teeth [KUBERNETES="1.33.4 1.34.3"]                  show each known bug red where it exists, and green elsewhere
# make sample                                              run a few tests of each file that CI's whole lanes leave out
# make defects                                             show that the driver lane catches each defect of a driver
# make faults                                              interrupt and break real runs, and see that each ends well
# make habits                                              use plain pytest on a real cluster, as its users do
# make inside                                              run a Job, and --kubeconfig, on a cluster of plain kubeadm
# make policies [ARGS="-k some"]                           run on a cluster that has policies and other tenants
# make portability [ARGS="quick"]                          on a throw-away machine: take the ordinary user's path
# make bench [ARGS="lane driver explore ..."]              measure time, processor and memory
# make lint                                                ruff, mypy and import-linter
# make docs                                                write the generated pages and the schema anew
# make record REPORTS="folder ..."                         put runs on record, and write the pages anew
# make hindcast [KUBERNETES=1.34.3] [ARGS="..."]           run a lane with all that we know of that minor hidden
# make lock                                                pin what is downloaded anew (needs uv)

PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed

# Naming another Python than the one in .venv makes that anew.
ifneq ($(origin PYTHON),file)
ifneq ($(shell $(PYTHON) -VV),$(shell cat $(INSTALLED) 2>/dev/null))
.PHONY: $(INSTALLED)
endif
endif

# Given to the shell as variables, so that their text is never read as a command.
export LANE KUBERNETES REPORTS
VERSION_ARGUMENT = $${KUBERNETES:+"--kubernetes=$$KUBERNETES"}

# Packages are installed without bytecode, which is quicker. What gets imported is then compiled once.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: install e2e gate explore test teeth sample defects faults habits inside policies portability bench lint docs record hindcast lock

install: $(INSTALLED)

e2e: $(INSTALLED)
	@exec $(BIN)/dra-conformance run $${LANE:+"--lane=$$LANE"} $(VERSION_ARGUMENT) $(ARGS)

gate: $(INSTALLED)
	@exec $(BIN)/dra-conformance gate --run $(VERSION_ARGUMENT) $(ARGS)

explore: $(INSTALLED)
	@exec $(BIN)/dra-conformance explore $(VERSION_ARGUMENT) $(ARGS)

test: $(INSTALLED)
	$(BIN)/pytest --quiet --numprocesses=auto --maxprocesses=4 --dist=worksteal tests --ignore=tests/on_clusters $(ARGS)

# A run that fails still leaves its report, and the table says so.
teeth: $(INSTALLED)
	$(if $(filter --kubernetes% --artifacts%,$(ARGS)),$(error name the versions in KUBERNETES; each has its reports in _artifacts/teeth))
	@set -f; reports=; for version in $${KUBERNETES:-1.30.3 1.31.4 1.32.3 1.33.4 1.34.0 1.34.3}; do \
		folder=_artifacts/teeth/$$version; reports="$$reports $$folder"; \
		$(BIN)/dra-conformance run --lane=teeth -m known_bug "--kubernetes=$$version" "--artifacts=$$folder" $(ARGS) \
			|| test $$? = 1 || exit; \
	done; exec $(BIN)/dra-conformance compare --bugs $$reports

sample: $(INSTALLED)
	@exec $(BIN)/python -m hack.sample

defects: $(INSTALLED)
	$(BIN)/pytest --verbose tests/on_clusters/test_defects.py $(ARGS)

faults: $(INSTALLED)
	$(BIN)/pytest --verbose tests/on_clusters/test_faults.py $(ARGS)

habits: $(INSTALLED)
	$(BIN)/pytest --verbose tests/on_clusters/test_pytest.py $(ARGS)

inside: $(INSTALLED)
	$(BIN)/pytest --verbose tests/on_clusters/test_inside.py $(ARGS)

policies: $(INSTALLED)
	$(BIN)/pytest --verbose tests/on_clusters/test_policies.py $(ARGS)

portability: $(INSTALLED)
	@exec $(BIN)/python -m portability $(ARGS)

bench: $(INSTALLED)
	@exec $(BIN)/python -m bench $(VERSION_ARGUMENT) $(ARGS)

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	PYTHONPATH=drivers/test-driver $(BIN)/lint-imports --no-cache --no-logo

docs: $(INSTALLED)
	$(BIN)/python -m hack.docs

record: $(INSTALLED)
	@exec $(BIN)/python -m hack.docs $${REPORTS:?name the reports of some runs}

hindcast: $(INSTALLED)
	@HINDCAST=$${KUBERNETES:-1.34} PYTHONPATH=$(CURDIR)/tests/hindcast $(MAKE) --no-print-directory e2e

lock: $(INSTALLED)
	uv pip compile $(LOCK_OPTIONS) --universal --python-version=3.11 --extra=dev pyproject.toml -o requirements.lock
	cd drivers/test-driver && uv pip compile $(LOCK_OPTIONS) --python-version=3.12 requirements.in -o requirements.lock
	$(BIN)/python -m hack.relock
lock: LOCK_OPTIONS = --quiet --generate-hashes --no-header --no-annotate

$(INSTALLED): pyproject.toml requirements.lock
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed: set PYTHON")'
	@echo "==> Installing the Python packages into .venv" >&2
	@$(PYTHON) -m venv --clear .venv
	@$(BIN)/python -m pip install --quiet --no-compile --no-deps --require-hashes --requirement requirements.lock
	@$(BIN)/python -m pip install --quiet --no-deps --no-build-isolation --editable .
	@$(PYTHON) -VV > $@
