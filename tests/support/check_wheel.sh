#!/bin/bash
# Builds the wheel, installs it away from the checkout, and has it restart a command that crashes once.
#
#   check_wheel.sh PYTHON
set -euo pipefail

python=$1
outside=$(mktemp -d /tmp/hydra-wheel.XXXXXX)
hydra() { env -i PATH="$outside/venv/bin:$PATH" HOME="$outside" HYDRA_STATE_DIR="$outside/state" hydra "$@"; }
trap 'hydra down --all || true; rm -rf "$outside"' EXIT

"$python" -m build --wheel --outdir "$outside" >/dev/null
"$python" -m venv "$outside/venv"
"$outside/venv/bin/pip" install --quiet -c constraints.txt "$outside"/*.whl
cd "$outside"
hydra exec --name wheel -- sh -c 'test -e crashed-once || { touch crashed-once; exit 3; }'
hydra wait wheel --timeout 60
causes=$(hydra why wheel --json | venv/bin/python -c 'import json, sys; print(*(e["cause"] for e in json.load(sys.stdin)))')
echo "From the wheel, the command's lives ended: $causes"
[[ $causes == 'crashed finished' ]]
