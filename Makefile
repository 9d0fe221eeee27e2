# Every target does its own set-up from a fresh clone.
PYTHON ?= python3
BIN := .venv/bin
CLAUDE_VERSION := 2.1.358
CLAUDE_DIR := .tools/claude-$(CLAUDE_VERSION)
CODEX_VERSION := 0.177.3
CODEX_DIR := .tools/codex-$(CODEX_VERSION)
CLAUDE_BIN = TEST_CLAUDE_BIN="$(CURDIR)/$(CLAUDE_DIR)/node_modules/.bin"
CODEX_BIN = TEST_CODEX_BIN="$(CURDIR)/$(CODEX_DIR)/node_modules/.bin"
OLD_BASH := .tools/bash-4.4.18
NTFY := .tools/ntfy-2.21
NEW_GIT := .tools/git-2.56
PACKAGES := .tools/projects
RELEASES := 78119f0 e8dfe29
PYTEST_ARGS ?=
# Two for each of two cores. More only slow each other, and each may have a Chromium.
WORKERS ?= 4

.PHONY: bench soak mutants screenshot manual demo test test-quick test-slow test-all test-wheel test-like-a-mac test-claude test-codex test-ntfy test-projects test-upgrade lint need-tmux need-node

demo: need-tmux .venv/.run
	$(BIN)/hydra demo

test: need-tmux .venv/.dev $(if $(shell command -v npm),.tools/ws/.installed)
	$(BIN)/pytest -n $(WORKERS) --dist worksteal -m 'not slow' $(PYTEST_ARGS)

test-slow: need-tmux .venv/.dev
	$(BIN)/pytest -n $(WORKERS) --dist worksteal -m slow $(PYTEST_ARGS)

# All that CI runs. Each has the machine to itself, also under `make -j`.
test-all:
	$(MAKE) lint
	$(MAKE) test-wheel
	$(MAKE) test
	$(MAKE) test-slow
	$(MAKE) test-like-a-mac
	$(MAKE) test-claude
	$(MAKE) test-codex
	$(MAKE) test-ntfy
	$(MAKE) test-projects
	$(MAKE) test-upgrade
	$(MAKE) soak SOAK_ARGS='--faults 120 --tasks 12'

test-wheel: need-tmux .venv/.dev
	tests/support/check_wheel.sh $(BIN)/python

test-quick: need-tmux .venv/.dev
	$(BIN)/pytest -n 2 --dist worksteal --quick $(PYTEST_ARGS)

test-like-a-mac: need-tmux .venv/.dev $(OLD_BASH)/.installed
	tests/support/like_a_mac.sh $(BIN)/python $(OLD_BASH)/bin/bash $(BIN)/pytest -n $(WORKERS) --dist worksteal --like-a-mac \
		tests/shell tests/sessions tests/host/test_host.py tests/runs/test_checks.py tests/chaos/test_lost_state.py \
		$(PYTEST_ARGS)

test-claude: need-tmux .venv/.dev $(CLAUDE_DIR)/.installed
	tests/support/offline.sh env $(CLAUDE_BIN) $(BIN)/pytest -n 2 tests/agents/real_claude $(PYTEST_ARGS)

test-codex: need-tmux .venv/.dev $(CODEX_DIR)/.installed
	tests/support/offline.sh env $(CODEX_BIN) $(BIN)/pytest -n 2 tests/agents/real_codex $(PYTEST_ARGS)

test-ntfy: need-tmux .venv/.dev $(NTFY)/.installed
	TEST_NTFY="$(CURDIR)/$(NTFY)/bin/ntfy" $(BIN)/pytest -n 4 tests/messages/real_ntfy $(PYTEST_ARGS)

test-projects: need-tmux .venv/.dev $(CLAUDE_DIR)/.installed $(NEW_GIT)/.installed $(PACKAGES)/.installed
	tests/support/offline.sh env $(CLAUDE_BIN) TEST_NEW_GIT="$(CURDIR)/$(NEW_GIT)/bin" TEST_PACKAGES="$(CURDIR)/$(PACKAGES)" \
		$(BIN)/pytest -n 2 --dist worksteal tests/real_projects $(PYTEST_ARGS)

test-upgrade: need-tmux .venv/.dev $(CLAUDE_DIR)/.installed $(CODEX_DIR)/.installed $(RELEASES:%=.tools/wheels-%/.built)
	rm -f .tools/wheels-checkout/hydra_daemon-*
	$(BIN)/pip wheel --quiet -c constraints.txt --wheel-dir .tools/wheels-checkout '.[notify]'
	tests/support/offline.sh env $(CLAUDE_BIN) $(CODEX_BIN) TEST_WHEELS="$(CURDIR)/.tools" \
		$(BIN)/pytest -n 2 tests/upgrade $(PYTEST_ARGS)

soak: need-tmux .venv/.dev
	PYTHONPATH=tests $(BIN)/python -m soak $(SOAK_ARGS)

mutants: need-tmux .venv/.dev
	PYTHONPATH=tests $(BIN)/python -m soak.mutants

bench: need-tmux .venv/.dev .tools/peers/.installed $(CLAUDE_DIR)/.installed
	@command -v runsvdir >/dev/null || { apt-get update -qq && apt-get install -y -qq runit; } || { \
		echo "The benchmark needs runit. Install it: 'sudo apt install runit'." >&2; exit 1; }
	tests/support/offline.sh env PYTHONPATH=tests $(BIN)/python -m bench \
		--peers .tools/peers --claude $(CLAUDE_DIR)/node_modules/.bin $(BENCH_ARGS)

screenshot: need-tmux .venv/.dev
	@command -v chromium >/dev/null || command -v chromium-browser >/dev/null || { \
		echo "The screenshot needs Chromium. Install it: 'sudo apt install chromium'." >&2; exit 1; }
	pictures=$$(mktemp -d) && trap 'rm -rf "$$pictures"' EXIT && \
		PYTHONPATH=tests $(BIN)/python -m web.screenshots "$$pictures" && \
		cp "$$pictures/overview.png" docs/web.png && cp "$$pictures/board.png" docs/board.png

manual: .venv/.dev
	PYTHONPATH=tests $(BIN)/python -m api.manual

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/shellcheck -x -P SCRIPTDIR .ci/run $$(find shell tests -name '*.sh')

need-tmux:
	@command -v tmux >/dev/null || { \
		echo "tmux is missing. Install it: 'sudo apt install tmux' or 'brew install tmux'." >&2; exit 1; }

need-node:
	@command -v npm >/dev/null || { \
		echo "This needs Node.js. Install it: 'sudo apt install npm' or 'brew install node'." >&2; exit 1; }

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || { \
		echo "Hydra needs Python 3.11 or later. Name one: make PYTHON=python3.12" >&2; exit 1; }
	$(PYTHON) -m venv .venv

.venv/.run: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet -c constraints.txt -e .
	@touch $@

.venv/.dev: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet -c constraints.txt -e '.[dev]'
	@touch $@ .venv/.run

NPM_INSTALL = npm install --silent --no-audit --no-fund --no-package-lock --prefix $(@D)

.tools/ws/.installed: | need-node
	$(NPM_INSTALL) ws@8.18.3
	@touch $@

$(CLAUDE_DIR)/.installed: | need-node
	$(NPM_INSTALL) @anthropic-ai/claude-code@$(CLAUDE_VERSION)
	@touch $@

$(CODEX_DIR)/.installed: | need-node
	$(NPM_INSTALL) @openai/codex@$(CODEX_VERSION)
	@touch $@

.tools/wheels-%/.built: | $(BIN)/pip
	@git cat-file -e $* || { \
		echo "The upgrade test needs the repository's history. Fetch it: 'git fetch --unshallow'." >&2; exit 1; }
	source=$$(mktemp -d) && trap 'rm -rf "$$source"' EXIT && git archive $* | tar -x -C "$$source" && \
		$(BIN)/pip wheel --quiet -c "$$source/constraints.txt" --wheel-dir $(@D) "$$source[notify]"
	@touch $@

$(OLD_BASH)/.installed $(NTFY)/.installed $(NEW_GIT)/.installed:
	@command -v micromamba >/dev/null || { echo "This needs micromamba, to install $(notdir $(@D))." >&2; exit 1; }
	rm -rf $(@D)
	micromamba create --quiet --yes --prefix "$(CURDIR)/$(@D)" --channel conda-forge $(subst -,=,$(notdir $(@D)))
	@touch $@

# The projects are installed where there is no network, so what they need is fetched first.
$(PACKAGES)/.installed: | need-node $(BIN)/pip
	$(BIN)/pip download --quiet -c constraints.txt --dest $(@D)/wheels pytest setuptools hatchling editables
	npm install --silent --no-audit --no-fund --prefix $(@D)/npm --cache $(@D)/npm-cache --save-dev --save-exact \
		husky@9.1.7 @commitlint/cli@19.8.1 @commitlint/config-conventional@19.8.1
	npm ci --silent --no-audit --no-fund --prefix $(@D)/npm --cache $(@D)/npm-cache
	npm config get registry >$(@D)/registry
	@touch $@

.tools/peers/.installed: | need-node
	$(NPM_INSTALL) pm2@7.0.4
	$(PYTHON) -m venv $(@D)/venv
	$(@D)/venv/bin/pip install --quiet supervisor==4.3.0
	@touch $@
