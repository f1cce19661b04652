# Our image with Python and ci/soak, for k8s/soak: a pod has no Docker, so there the soak starts plain processes.
#   docker build -f docker/soak.Dockerfile -t trainer-soak:cuda121 .
ARG IMAGE=trainer:cuda121
FROM ${IMAGE}
# The base's own release decides the version.
# hadolint ignore=DL3008
RUN apt-get update && apt-get install -y --no-install-recommends python3 && rm -rf /var/lib/apt/lists/*
COPY ci/soak /opt/soak/ci/
COPY ci/soaking /opt/soak/ci/soaking
ENTRYPOINT ["/opt/soak/ci/soak", "--image", "none"]
CMD ["--help"]
