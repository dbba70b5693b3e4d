# For CUDA 13: docker build --build-arg CUDA=13.0.1 .
# With PyTorch, which is published for CUDA 13, also: --build-arg EXTRAS=torch
ARG CUDA=12.9.1

FROM nvidia/cuda:${CUDA}-base-ubuntu24.04 AS base
ARG DEBIAN_FRONTEND=noninteractive
# cuda-compat would replace an older host's driver library with one that refuses GeForce cards.
# Ubuntu withdraws a package's version when it issues a fix, so a pin would break the build.
# hadolint ignore=DL3008
RUN release="${CUDA_VERSION%.*}" \
    && apt-get update \
    && apt-get install -y --no-install-recommends curl python3 tini g++ \
        "cuda-sanitizer-${release%.*}-${release#*.}" "cuda-nvcc-${release%.*}-${release#*.}" \
        "cuda-nvdisasm-${release%.*}-${release#*.}" \
    && apt-get purge -y "cuda-compat-*" \
    && rm -rf /var/lib/apt/lists/* \
    && compute-sanitizer --version \
    && nvcc --version

FROM base AS build
ARG DEBIAN_FRONTEND=noninteractive
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install -y --no-install-recommends python3-venv \
    && rm -rf /var/lib/apt/lists/*
WORKDIR /src
ARG EXTRAS=server
COPY constraints.txt pyproject.toml README.md ./
COPY kernels kernels
COPY service service
# The CUDA packages' pins are those of CUDA 12. Of CUTLASS only the headers are used, so its dependencies are left out.
RUN major="${CUDA_VERSION%%.*}" \
    && if [ "$major" != 12 ]; then sed -i -E '/^((cuda|cupy|nvidia)-|torch|triton)/d' constraints.txt; fi \
    && python3 -m venv /opt/launchbay \
    && /opt/launchbay/bin/pip install --no-cache-dir --constraint constraints.txt ".[cuda${major},${EXTRAS}]" \
    && /opt/launchbay/bin/pip install --no-cache-dir --no-deps nvidia-cutlass==4.2.0.0

FROM base
RUN useradd --uid 10001 --user-group --no-create-home --home-dir /tmp --shell /usr/sbin/nologin launchbay \
    && install -d -o launchbay -g launchbay -m 0700 /data
COPY --from=build /opt/launchbay /opt/launchbay
# With "cuda" in place of "auto", a container that was given no GPU stops, and does not serve from the CPU.
# GKE mounts the driver in /usr/local/nvidia. The base image asks for a driver as new as itself, and the server needs
# only one of its major version, which it checks for itself.
ENV PATH="/opt/launchbay/bin:${PATH}" \
    LD_LIBRARY_PATH="/usr/local/nvidia/lib64:${LD_LIBRARY_PATH}" \
    NVIDIA_REQUIRE_CUDA="cuda>=12.0" \
    LAUNCHBAY_HOST=0.0.0.0 \
    LAUNCHBAY_PORT=8000 \
    LAUNCHBAY_DEVICES=cuda \
    LAUNCHBAY_DATA_DIR=/data
USER 10001:10001
VOLUME /data
EXPOSE 8000
HEALTHCHECK --interval=10s --timeout=5s --start-period=60s \
    CMD ["sh", "-c", "curl --fail --silent --show-error --noproxy '*' http://127.0.0.1:$LAUNCHBAY_PORT/readyz"]
ENTRYPOINT ["tini", "--", "launchbay"]
CMD ["serve"]
