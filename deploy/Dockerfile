# From the repository's root: docker build -f deploy/Dockerfile -t ringway .
FROM rust:1.94-bookworm AS build
RUN apt-get update \
    && apt-get install -y --no-install-recommends protobuf-compiler libprotobuf-dev \
    && rm -rf /var/lib/apt/lists/*
WORKDIR /src
COPY . .
RUN cargo build --locked --release --bin ringway --bin ring-admin

FROM debian:bookworm-slim
# curl serves the health check.
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates curl \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --create-home --home-dir /var/lib/ringway ringway
COPY --from=build /src/target/release/ringway /src/target/release/ring-admin /usr/local/bin/
USER 10001
WORKDIR /var/lib/ringway
ENV RINGWAY_LISTEN=0.0.0.0:8000 RINGWAY_INTERNAL_LISTEN=0.0.0.0:9000
EXPOSE 8000 9000
HEALTHCHECK --interval=5s CMD ["curl", "--fail", "--silent", "http://127.0.0.1:9000/readyz"]
CMD ["ringway", "serve"]
