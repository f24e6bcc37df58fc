# An image with rdt-host and NCCL. The node's container runtime brings the CUDA driver. From the repository's root:
#
#     docker build --file deploy/Dockerfile --tag rdt-host:0.1.0 .

FROM rust:1.95-bookworm AS host
WORKDIR /source
COPY . .
RUN cargo build --release --locked --bin rdt-host

FROM python:3.12-slim-bookworm AS nccl
# nvidia-nccl-cu13 suits a driver for CUDA 13.
ARG NCCL="nvidia-nccl-cu12>=2.27"
RUN pip install --no-cache-dir --no-deps --target /wheel "$NCCL"

FROM debian:bookworm-slim
COPY --from=host /source/target/release/rdt-host /usr/local/bin/
COPY --from=nccl /wheel/nvidia/nccl/lib/libnccl.so.2 /usr/local/lib/
# The home holds the cache of compiled workloads.
RUN ldconfig && groupadd --gid 10001 rdt && useradd --create-home --uid 10001 --gid 10001 rdt
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
# Kubernetes can tell only from a number that the user is not root.
USER 10001:10001
WORKDIR /home/rdt
ENTRYPOINT ["rdt-host"]
