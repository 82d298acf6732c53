FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY Cargo.toml Cargo.lock LICENSE README.md ./
COPY src src
COPY scripts/rootfs.sh scripts/inventory.sh scripts/
RUN cargo install --locked --path . --root /installed && scripts/rootfs.sh /installed/bin/handsoff /rootfs && scripts/inventory.sh /rootfs

FROM scratch AS rootfs
COPY --from=build /rootfs /

FROM scratch
COPY --from=rootfs / /
LABEL org.opencontainers.image.title=handsoff org.opencontainers.image.licenses=Apache-2.0
USER 65532:65532
ENV PATH=/usr/local/bin
EXPOSE 8443 8080
ENTRYPOINT ["/usr/local/bin/handsoff"]
