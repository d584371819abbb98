# Runs the Nox sessions. docs/how-to/containers.md has the commands.
# BASE is any Debian or Ubuntu whose python3 is 3.11 or newer.
ARG BASE=debian:bookworm-slim
FROM ${BASE}

RUN apt-get update \
 && apt-get install -y --no-install-recommends ca-certificates git python3-venv rsync \
 && rm -rf /var/lib/apt/lists/* \
 && useradd --create-home --uid 10001 builder \
 && install -d -o builder -g builder /cache /wheelhouse /home/builder/blackwheel

USER 10001
WORKDIR /home/builder/blackwheel
ARG PIP_INDEX_URL
ENV PATH=/home/builder/venv/bin:$PATH BLACKWHEEL_HOME=/cache
COPY --chown=10001:10001 README.md noxfile.py pyproject.toml ./
COPY --chown=10001:10001 build_recipes build_recipes
COPY --chown=10001:10001 patches patches
COPY --chown=10001:10001 src src
RUN python3 -m venv /home/builder/venv \
 && pip install --no-cache-dir nox -e . \
 && ln -sT /wheelhouse wheelhouse

# Mount volumes on /cache and /wheelhouse. A VOLUME line here would hide them in `buildah run`.
ENTRYPOINT ["nox", "--no-venv", "--no-install"]
CMD ["-s", "build-12.0a"]
