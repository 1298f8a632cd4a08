RUNTIME := rust nats-server mmdebstrap debian-archive-keyring
TESTING := umoci buildah skopeo docker-registry iproute2 util-linux git tmux shellcheck python3-venv
VENV := target/venv
PYTHON := $(shell find examples tests -name '*.py')
SCRIPTS := .ci/run tools/need $(shell find deploy examples tests -name '*.sh')
# End-to-end tests make network namespaces and cgroups, and start each part as another user.
AS_ROOT := $(if $(filter 0,$(shell id -u)),,--config 'target."cfg(unix)".runner="sudo -E"')

.PHONY: build demo test lint bench

build:
	tools/need $(RUNTIME)
	cargo build --release --locked -p droveway

demo: build
	examples/demo.sh target/release/droveway

test: lint
	cargo $(AS_ROOT) test --workspace --locked
	tests/install.sh

lint: $(VENV)/ready
	tools/need $(RUNTIME) $(TESTING)
	cargo fmt --all --check
	cargo clippy --workspace --all-targets --locked -- -D warnings
	$(VENV)/bin/ruff check $(PYTHON)
	$(VENV)/bin/ruff format --check $(PYTHON)
	for folder in $(sort $(dir $(filter examples/%,$(PYTHON)))); do $(VENV)/bin/mypy $$folder || exit 1; done
	shellcheck $(SCRIPTS)

# WORKLOADS="burst chain" runs only those.
bench:
	tools/need $(RUNTIME) runc
	cargo $(AS_ROOT) bench --locked -p droveway --bench bench -- $(WORKLOADS)

$(VENV)/ready: tools/requirements.txt
	tools/need python3-venv
	python3 -m venv $(VENV)
	$(VENV)/bin/pip install --quiet --requirement $<
	touch $@
