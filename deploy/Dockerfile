# The image of the webhook, the init container and the sidecar. From the repository's root:
#   docker build -f deploy/Dockerfile -t REGISTRY/ranktape:0.1.0 .
FROM python:3.12-slim-bookworm AS build
RUN apt-get update && apt-get install -y --no-install-recommends build-essential
COPY . /source
RUN python -m venv /tmp/pip && python -m venv --without-pip /opt/ranktape \
    && /tmp/pip/bin/pip --python /opt/ranktape/bin/python install --no-cache-dir --no-compile "/source[s3,gcs]"
# Not the libraries that auditwheel has patched, which strip can break.
RUN cd /opt/ranktape/lib/python*/site-packages \
    && find pyarrow adbc_driver_* aiohttp cryptography yaml \( -name '*.so' -o -name '*.so.*' \) \
        -exec strip --strip-unneeded {} +

FROM python:3.12-slim-bookworm
RUN --mount=type=bind,from=build,source=/opt/ranktape,target=/built \
    --mount=type=bind,source=deploy,target=/deploy \
    python /deploy/copy_needed.py /built /opt/ranktape \
    && ln -s /opt/ranktape/bin/ranktape /usr/local/bin/ranktape
USER 65532
ENTRYPOINT ["ranktape"]
