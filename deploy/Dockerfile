# Two images, built from the repository's root: `dashboard` for everything but the runner, and `runner`.

FROM python:3.12-slim AS dashboard
# Exporting an approved kernel compiles it, with g++ or NVRTC.
RUN apt-get update && apt-get install -y --no-install-recommends g++ && rm -rf /var/lib/apt/lists/*
# The project depends on torch, which these processes never import, so the small build will do.
RUN pip install --no-cache-dir --index-url https://download.pytorch.org/whl/cpu torch
COPY . /src
RUN pip install --no-cache-dir "/src[nvrtc]"
RUN useradd --create-home kernelweb && install -d -o kernelweb -m 700 /data
USER kernelweb
# Somewhere that commands such as `kernelweb export` can write.
WORKDIR /home/kernelweb
ENV KERNELWEB_DATA=/data

# The devel image has what PyCUDA is built against, and compute-sanitizer.
FROM nvidia/cuda:13.0.1-devel-ubuntu24.04 AS runner
RUN apt-get update && apt-get install -y --no-install-recommends python3-dev python3-venv g++ \
    && rm -rf /var/lib/apt/lists/*
RUN python3 -m venv /opt/gpu-runner
ENV PATH=/opt/gpu-runner/bin:$PATH
# Runners share a run's jobs only if their torch is the same, so a rebuild must not change it unasked.
ARG TORCH=2.11.0
RUN pip install --no-cache-dir "torch==$TORCH"
COPY . /src
RUN pip install --no-cache-dir "/src/deploy/runner[cuda]"
RUN useradd --create-home runner
USER runner
CMD ["gpu-runner", "worker", "--target", "cuda"]
