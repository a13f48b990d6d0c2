# From the repository's root: docker buildx build --platform linux/amd64,linux/arm64 -f deploy/Dockerfile -t IMAGE .
# The compiler runs on the builder's own architecture and cross-compiles, so no emulation is needed.
FROM --platform=$BUILDPLATFORM rust:1.100-trixie AS build
ARG BUILDARCH
ARG TARGETARCH
RUN if [ "$TARGETARCH" != "$BUILDARCH" ]; then \
      apt-get update && apt-get install --yes --no-install-recommends "crossbuild-essential-$TARGETARCH"; \
    fi
WORKDIR /src
COPY . .
RUN case "$TARGETARCH" in \
      amd64) machine=x86_64 ;; \
      arm64) machine=aarch64 ;; \
      *) echo "TARGETARCH is $TARGETARCH; expected amd64 or arm64" >&2; exit 1 ;; \
    esac \
    && target=$machine-unknown-linux-gnu compiler=$machine-linux-gnu-gcc \
    && rustup target add "$target" \
    && TARGET_CC=$compiler cargo build --release --locked --bin zonegate --target "$target" \
      --config "target.$target.linker='$compiler'" \
    && cp "target/$target/release/zonegate" /zonegate

# glibc and CA certificates (for CloudWatch and Prometheus), and no shell.
FROM gcr.io/distroless/cc-debian13:nonroot
COPY --from=build /zonegate /usr/local/bin/zonegate
COPY LICENSE /usr/share/doc/zonegate/LICENSE
USER 65532:65532
EXPOSE 8080 8443 9443
ENTRYPOINT ["/usr/local/bin/zonegate"]
CMD ["serve"]
