RUNTIME := rust nats-server mmdebstrap debian-archive-keyring
TESTING := umoci buildah skopeo docker-registry iproute2 util-linux git tmux shellcheck python3-venv
VENV := target/venv
PYTHON := $(shell find examples tests -name '*.py' -not -path '*/droveway/*')
SCRIPTS := .ci/run tools/need $(shell find deploy examples tests -name '*.sh')
# End-to-end tests make network namespaces and cgroups, and start each part as another user.
AS_ROOT := $(if $(filter 0,$(shell id -u)),,--config 'target."cfg(unix)".runner="sudo -E"')

.PHONY: build demo test lint bench

build:
	tools/need $(RUNTIME)
	cargo build --release --locked -p droveway

demo: build
	examples/demo.sh target/release/droveway

test: lint target/tools/bin/grpcurl
	cargo $(AS_ROOT) test --workspace --locked
	tests/install.sh

lint: $(VENV)/ready
	tools/need $(RUNTIME) $(TESTING)
	cargo fmt --all --check
	cargo clippy --workspace --all-targets --locked -- -D warnings
	$(VENV)/bin/ruff check $(PYTHON)
	$(VENV)/bin/ruff format --check $(PYTHON)
	mkdir -p target/python
	$(VENV)/bin/python -m grpc_tools.protoc -I proto --python_out target/python --pyi_out target/python \
		--grpc_python_out target/python proto/droveway/v1/*.proto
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

# Debian 12 has no grpcurl. One on PATH serves; else it comes from conda-forge.
target/tools/bin/grpcurl:
	if command -v grpcurl; then mkdir -p $(@D) && ln -sf "$$(command -v grpcurl)" $@; \
	elif command -v micromamba; then micromamba create --yes --quiet --prefix $(CURDIR)/target/tools --channel conda-forge grpcurl; \
	else echo "The tests need grpcurl, or micromamba to install it." >&2; exit 1; fi
