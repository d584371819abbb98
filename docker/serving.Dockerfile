# Installs one tree's current set, and does not build unless it covers the GPU.
# docs/how-to/containers.md has the commands.
ARG BASE=debian:bookworm-slim
FROM ${BASE} AS python

# Triton compiles a small C launcher at run time, which needs gcc and Python's headers. vLLM uses
# FlashInfer only if it could compile a missing module, which needs g++ beside pip's nvcc.
RUN apt-get update \
 && apt-get install -y --no-install-recommends ca-certificates g++ libc6-dev python3-dev python3-venv \
 && rm -rf /var/lib/apt/lists/* \
 && useradd --create-home --uid 10001 server \
 && install -d -o server -g server /opt/venv /opt/blackwheel
USER 10001
WORKDIR /home/server
ARG PIP_INDEX_URL

# The tree's address, such as http://127.0.0.1:8000/cu130/sm120a
ARG TREE
RUN python3 -m venv /opt/venv \
 && host="${TREE:?give --build-arg TREE=URL}" && host="${host#*://}" \
 && /opt/venv/bin/pip install --no-cache-dir --trusted-host "${host%%/*}" \
      --extra-index-url "$TREE/simple" -r "$TREE/requirements.txt"
ENV PATH=/opt/venv/bin:$PATH NVIDIA_VISIBLE_DEVICES=all NVIDIA_DRIVER_CAPABILITIES=compute,utility
EXPOSE 8000
ENTRYPOINT ["vllm", "serve"]

# Blackwheel is installed only for this last step.
COPY --chown=10001:10001 README.md pyproject.toml /opt/blackwheel/
COPY --chown=10001:10001 build_recipes /opt/blackwheel/build_recipes
COPY --chown=10001:10001 patches /opt/blackwheel/patches
COPY --chown=10001:10001 src /opt/blackwheel/src
ARG GPU
ARG DRIVER=580
RUN tree="${TREE%/}" \
 && pip install --quiet --no-cache-dir --no-compile --target /opt/blackwheel/site /opt/blackwheel \
 && PYTHONPATH=/opt/blackwheel/site python -B -m blackwheel \
      audit /opt/venv --skip 'nvidia*' --skip pynvvideocodec --gpu "${GPU:-${tree##*/}}" --driver "$DRIVER" \
 && rm -rf /opt/blackwheel/*
