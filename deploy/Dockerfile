# The image of the coordinator, the workers and NATS. Build it from the repository's root.
ARG BUILD_IMAGE=rust:1.95-bookworm
ARG RUN_IMAGE=debian:bookworm-slim
# `prebuilt` takes target/release/droveway as it is.
ARG BINARY=compiled

FROM ${BUILD_IMAGE} AS compiled
COPY . /src
RUN cargo install --locked --path /src/cli --root /out

FROM ${RUN_IMAGE} AS prebuilt
COPY target/release/droveway /out/bin/

FROM ${BINARY} AS binary

FROM ${RUN_IMAGE}
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates curl nats-server tzdata \
    && rm -r /var/lib/apt/lists \
    && useradd --uid 10001 --home-dir /data droveway \
    && install -d -o droveway -g droveway -m 700 /data /token /blobs /key /password
COPY --from=binary /out/bin/droveway /usr/local/bin/
USER 10001:10001
ENV DROVEWAY_HOME=/data
EXPOSE 7420 7421
ENTRYPOINT ["droveway"]
