# A base image plus the tarball of `make package`. Valid for the classic builder and for BuildKit.
#
#   docker build -t trainer:cpu .     builds the tarball from source first
#   make image                        installs the one built outside, which is quicker
ARG BASE=ubuntu:22.04
ARG BUILD_BASE=buildpack-deps:22.04

FROM ${BUILD_BASE} AS build
ARG FLAVOR=cpu
WORKDIR /src
# The libraries get a layer of their own, so that a change of source does not install them again.
COPY toolchain toolchain
RUN toolchain/prefix cpu && toolchain/prefix "${FLAVOR}"
COPY . .
RUN make package FLAVOR="${FLAVOR}" && mkdir /opt/trainer && tar -xf dist/*.tar.gz -C /opt/trainer --strip-components=1

FROM ${BASE}
COPY --from=build /opt/trainer /opt/trainer
# docker/build-image takes everything from the next line on.
ENV PATH=/opt/trainer/bin:${PATH} \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility \
    TRAINER_INIT_GRACE=25s \
    TRAINER_INIT_RESTARTS=3 \
    TRAINER_INIT_WATCHDOG=10m \
    TRAINER_INIT_MEMORY_GUARD=90 \
    TRAINER_INIT_CPUS=auto \
    TRAINER_INIT_SHM_SIZE=1g \
    TRAINER_INIT_USER=auto
WORKDIR /workspace
ENTRYPOINT ["trainer-init", "--", "trainer"]
CMD ["--help"]
