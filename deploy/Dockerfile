# From the repository's root: docker build -f deploy/Dockerfile -t redbrook .
FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo install --locked --path crates/redbrook-cli --features kafka-tls --root /usr/local

FROM debian:bookworm-slim
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates libssl3 && rm -r /var/lib/apt/lists/* \
    && install -d -o 65532 /jobs
COPY --from=build /usr/local/bin/redbrook /usr/local/bin/
USER 65532
WORKDIR /jobs
ENTRYPOINT ["redbrook"]
