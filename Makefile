RUNTIME := rust nats-server mmdebstrap debian-archive-keyring python3-pip npm
TESTING := umoci buildah skopeo docker-registry iproute2 util-linux git tmux shellcheck python3-venv \
	strace openssl e2fsprogs fonts-droid-fallback poppler-utils chromium firefox-esr libfaketime uidmap zstd \
	postgresql python3-pytest nginx-light libreoffice-writer-nogui
# The end-to-end tests that `make test` runs a second time on PostgreSQL, and those that `make test-postgres` runs there.
OF_THE_STORE := api batch_commands batches cache calls dormancy inspection resuming retention routes schedules secrets
OF_THE_CLUSTER := $(OF_THE_STORE) access agent_features choices control faults outages quotas scheduling sessions tls values web
VENV := target/venv
NODE := target/node
TSC := $(NODE)/node_modules/.bin/tsc --noEmit --strict --allowJs --checkJs --target esnext
PYTHON := $(shell find sdk -name '*.py') $(shell find examples runtimes tests -name '*.py' -not -path '*/droveway/*')
SCRIPTS := .ci/run tools/need tools/conda tools/dist $(shell find deploy examples tests -name '*.sh')
# End-to-end tests make network namespaces and cgroups, and start each part as another user.
SUDO := $(if $(filter 0,$(shell id -u)),,sudo -E)
AS_ROOT := $(if $(SUDO),--config 'target."cfg(unix)".runner="$(SUDO)"')

.PHONY: build dist demo test test-postgres test-models lint lint-rust lint-rest test-build bench bench-peers chaos simulation fuzz conformance

build:
	tools/need $(RUNTIME)
	cargo build --release --locked -p droveway

dist: build $(VENV)/ready
	PYTHON=$(abspath $(VENV))/bin/python tools/dist target/release/droveway dist

demo: build
	examples/demo.sh target/release/droveway

# Many tests wait for part of their time, so one more runs than there are cores.
test: export RUST_TEST_THREADS ?= $(shell expr $$(nproc) + 1)
test:
	tools/need $(RUNTIME) $(TESTING)
	$(MAKE) --jobs 2 test-build lint-rest target/tools/bin/weed target/tools/bin/promtool target/test-image/index.json
	cargo $(AS_ROOT) test --workspace --locked
	STORE=postgres cargo $(AS_ROOT) test --workspace --locked --test e2e -- $(OF_THE_STORE:%=%::)
	tests/install.sh

test-postgres: target/tools/bin/weed target/tools/bin/promtool $(VENV)/ready
	tools/need $(RUNTIME) $(TESTING)
	STORE=postgres cargo $(AS_ROOT) test --workspace --locked --test e2e -- $(OF_THE_CLUSTER:%=%::)

# Cargo is kept from make's count of jobs, so that it uses every core.
test-build: lint-rust
	MAKEFLAGS= cargo test --workspace --locked --no-run

lint: lint-rust lint-rest

lint-rust:
	tools/need rust
	cargo fmt --all --check
	MAKEFLAGS= cargo clippy --workspace --all-targets --locked -- -D warnings

lint-rest: $(VENV)/ready $(NODE)/ready
	tools/need shellcheck
	$(VENV)/bin/ruff check $(PYTHON)
	$(VENV)/bin/ruff format --check $(PYTHON)
	mkdir -p target/python
	$(VENV)/bin/python -m grpc_tools.protoc -I proto --python_out target/python --pyi_out target/python \
		--grpc_python_out target/python proto/droveway/v1/*.proto
	for folder in $(filter-out examples/python-sdk/,$(sort $(dir $(filter examples/%,$(PYTHON))))); do \
		$(VENV)/bin/mypy $$folder || exit 1; done
	MYPYPATH=sdk/python $(VENV)/bin/mypy sdk/python/droveway sdk/python/build_hook.py sdk/python/tests/typed.py examples/python-sdk
	$(VENV)/bin/mypy runtimes/airalogy/droveway_runner
	$(NODE)/node_modules/.bin/biome ci --error-on-warnings
	$(TSC) --lib esnext runtimes/script/js/*
	$(TSC) --lib esnext,dom,dom.iterable --module preserve $(shell find coordinator/dashboard -name '*.js')
	cp examples/watch/watch.cjs $(NODE) && $(TSC) --module preserve --skipLibCheck --typeRoots $(NODE)/node_modules/@types $(NODE)/watch.cjs
	for project in tsconfig.json tsconfig.example.json; do \
		$(NODE)/node_modules/.bin/tsc -p sdk/node/$$project --typeRoots $(NODE)/node_modules/@types || exit 1; done
	$(TSC) --lib esnext examples/report/*.js examples/report/*.ts
	shellcheck $(SCRIPTS)

test-models: target/models/whisper
	tools/need $(RUNTIME) $(TESTING) espeak-ng
	cargo $(AS_ROOT) test --workspace --locked --test e2e -- --ignored models::

chaos:
	tools/need $(RUNTIME) $(TESTING)
	FAULTS=200 RUNS=10000 SECONDS_OF_LOAD=600 \
		cargo $(AS_ROOT) test --release --locked -p droveway --test e2e -- chaos:: --nocapture --test-threads 1

# With `droveway` named too, the dependencies are those that `make build` has built.
simulation:
	tools/need rust
	SEEDS=100000 cargo test --release --locked -p droveway -p droveway-coordinator --lib no_fault_breaks -- --nocapture
	tests/mutations.sh

fuzz: target/tools/bin/cargo-fuzz
	tests/fuzz/run.sh 600

# DIR holds cases with the results of airalogy-engine.
conformance: build
	python3 tests/conformance.py target/release/droveway $(DIR)
	python3 tests/conformance.py --node target/release/droveway $(DIR)

# WORKLOADS="burst chain" runs only those. PEERS=restate compares with that peer alone.
bench: $(NODE)/ready $(if $(PEERS),target/peers/ready)
	tools/need $(RUNTIME) runc iproute2 postgresql nginx-light chromium curl
	cargo $(AS_ROOT) bench --locked -p droveway --bench bench -- $(ALL_PEERS) $(WORKLOADS)

bench-peers: ALL_PEERS := --peers
bench-peers: target/peers/ready bench

target/peers/ready: tests/bench/peers/install.sh
	tools/need python3-venv
	$< target/peers

$(VENV)/ready: tools/requirements.txt
	tools/need python3-venv
	python3 -m venv $(VENV)
	$(VENV)/bin/pip install --quiet --requirement $<
	touch $@

$(NODE)/ready: tools/package.json
	tools/need npm
	mkdir -p $(NODE) && cp $< $(NODE)
	npm install --prefix $(NODE) --ignore-scripts --no-package-lock --loglevel error
	touch $@

target/test-image/index.json: $(wildcard tests/image/*)
	tools/need mmdebstrap debian-archive-keyring zstd
	mkdir -p $(@D)
	$(SUDO) tests/image/build.sh $(@D)

# Installing the package would start Prometheus as a service.
target/tools/bin/promtool:
	mkdir -p $(@D) && cd target/tools && apt-get -o APT::Sandbox::User=$$(id -un) download prometheus
	dpkg --fsys-tarfile target/tools/prometheus_*.deb | tar -C $(@D) -x --strip-components 3 ./usr/bin/promtool
	rm target/tools/prometheus_*.deb

# Debian 12 has neither grpcurl nor an S3 server.
target/tools/bin/weed:
	tools/conda target/tools grpcurl seaweedfs

target/models/whisper:
	tools/conda target/models python=3.12 'pytorch-cpu>=2.4' transformers accelerate fastapi uvicorn openai pillow requests pip
	target/models/bin/pip install --quiet ctranslate2
	target/models/bin/ct2-transformers-converter --model openai/whisper-tiny --output_dir $@ \
		--copy_files tokenizer.json preprocessor_config.json

target/tools/bin/cargo-fuzz:
	tools/need rust g++
	cargo install --locked --root target/tools cargo-fuzz

# BINARY=FILE tests that binary, and builds none. Installing QEMU removes its utilities of another version, so they come last.
test-hosts: $(if $(BINARY),,build)
	tools/need qemu-system-x86 mmdebstrap debian-archive-keyring e2fsprogs umoci
	tools/need qemu-utils
	tests/hosts/run.sh $(or $(BINARY),target/release/droveway)
