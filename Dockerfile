# One image for every command. See docs/omniverse.md.
ARG BASE=python:3.13-slim-trixie

FROM ${BASE} AS build
WORKDIR /source
COPY pyproject.toml constraints.txt README.md LICENSE ./
COPY src src
# pip compiles the bytecode, which a read-only root would otherwise do at every start.
RUN python3 -m venv /opt/thumbtrio \
    && /opt/thumbtrio/bin/pip install --no-cache-dir --only-binary :all: \
        --constraint constraints.txt ".[s3]" \
    && /opt/thumbtrio/bin/pip uninstall --yes pip

FROM ${BASE}
# For the text of SVGs, and of PDFs that embed no fonts.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends fonts-liberation \
    && rm -rf /var/lib/apt/lists/*
COPY --from=build /opt/thumbtrio /opt/thumbtrio
COPY deploy/entrypoint.py /app/entrypoint
# NVIDIA's chart runs /app/server and /app/task-worker, as user 1000.
RUN chmod 755 /app/entrypoint \
    && ln -s entrypoint /app/server \
    && ln -s entrypoint /app/task-worker \
    && useradd --uid 1000 --create-home thumbtrio
ENV PATH=/opt/thumbtrio/bin:$PATH
WORKDIR /app
USER 1000:1000
EXPOSE 3000 8080 50051
# The start period covers the minute that a service may wait for its first token.
HEALTHCHECK --interval=30s --timeout=10s --start-period=75s \
    CMD ["/app/entrypoint", "--probe-ready"]
ENTRYPOINT ["/app/entrypoint"]
