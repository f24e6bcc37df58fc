# An image with rdt-host, NCCL, NIXL and the libraries for InfiniBand and RoCE. The node's container runtime brings the
# CUDA driver. From the repository's root:
#
#     docker build --file deploy/Dockerfile --tag rdt-host:0.2.0 .
#
# For RDMA without Kubernetes, give `docker run` the flags --device /dev/infiniband and --ulimit memlock=-1.

FROM rust:1.95-bookworm AS host
WORKDIR /source
COPY . .
RUN cargo build --profile dist --locked --bin rdt-host

FROM python:3.12-slim-bookworm AS wheels
# These suit a driver for CUDA 12 or later. nvidia-nccl-cu13 and nixl-cu13 need one for CUDA 13.
ARG NCCL="nvidia-nccl-cu12>=2.27"
ARG NIXL="nixl-cu12>=1.5"
RUN pip install --no-cache-dir --no-deps --target /wheel "$NCCL" "$NIXL"
# NIXL's libraries find each other by relative paths, which name the second folder but not the first.
RUN mkdir /nixl && mv /wheel/.nixl_*.mesonpy.libs /nixl/lib && mv /wheel/nixl_*.libs /nixl/

FROM debian:bookworm-slim
# NCCL loads libibverbs at run time, which loads a provider for each NIC. Without either, it goes by sockets.
# NIXL links libssl3, and libcap2-bin has setcap.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends libibverbs1 ibverbs-providers libssl3 libcap2-bin \
    && rm -rf /var/lib/apt/lists/*
# See the entry point.
RUN cp /usr/bin/setpriv /usr/local/bin/setpriv-ipc-lock && setcap cap_ipc_lock=p /usr/local/bin/setpriv-ipc-lock
COPY deploy/entrypoint /usr/local/bin/
COPY --from=host /source/target/dist/rdt-host /usr/local/bin/
COPY --from=wheels /wheel/nvidia/nccl/lib/libnccl.so.2 /usr/local/lib/
COPY --from=wheels /nixl /opt/nixl
# The home holds the cache of compiled workloads.
RUN ldconfig && groupadd --gid 10001 rdt && useradd --create-home --uid 10001 --gid 10001 rdt
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility RDT_NIXL_LIBRARY=/opt/nixl/lib
# Kubernetes can tell only from a number that the user is not root.
USER 10001:10001
WORKDIR /home/rdt
ENTRYPOINT ["entrypoint", "rdt-host"]
