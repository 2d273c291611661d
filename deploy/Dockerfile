# One image for `serve` and for `worker`. Build it from the repository's root: docker build -f deploy/Dockerfile .
ARG BASE=python:3.13-slim-trixie

FROM ${BASE} AS build
COPY . /source
RUN python3 -m venv /opt/tackroom \
    && /opt/tackroom/bin/pip install --no-cache-dir --constraint /source/constraints.txt "/source[fleet,server]"

FROM ${BASE}
RUN apt-get update \
    && apt-get install --yes --no-install-recommends bubblewrap ca-certificates git openssh-client tini \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --create-home --home-dir /var/lib/tackroom tackroom
COPY --from=build /opt/tackroom /opt/tackroom
RUN ln -s /opt/tackroom/bin/tackroom /usr/local/bin/tackroom
ENV TACKROOM_HOME=/var/lib/tackroom/state
# Sandboxes use overlays, which the kernel refuses on a container's own file system, since that is one too.
VOLUME /var/lib/tackroom
USER 10001:10001
WORKDIR /var/lib/tackroom
EXPOSE 8470
ENTRYPOINT ["tini", "--", "tackroom"]
CMD ["serve", "--host", "0.0.0.0"]
