#!/bin/bash
# Usage: install.sh FOLDER. Installs Restate and Temporal there, each with its own SDK.
set -euo pipefail
"$(dirname "$0")/../../../tools/conda" "$1/conda" temporalio-cli 'nodejs=22'
cd "$1"
PATH=$PWD/conda/bin:$PATH npm install --prefix . --silent --ignore-scripts --no-package-lock \
    @restatedev/restate-server@1.8.1 @restatedev/restate-sdk@1.17.2
python3 -m venv venv
venv/bin/pip install --quiet 'temporalio>=1.20,<2' 'aiohttp>=3,<4'
touch ready
