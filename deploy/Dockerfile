# From the repository's root: docker build -f deploy/Dockerfile -t sepsis-cds .
# To pin the base as well, add --build-arg BASE=python:3.11-slim@sha256:DIGEST.
ARG BASE=python:3.11-slim

FROM $BASE AS build
# The build tools have an environment of their own, which stays out of the image.
RUN python -m venv /opt/builder
RUN python -m venv --without-pip /opt/sepsis-cds
# Every download must match a hash in these two files, which deploy/lock writes.
COPY deploy/build-requirements.txt deploy/requirements.txt /source/deploy/
RUN /opt/builder/bin/pip install --no-cache-dir --require-hashes --only-binary :all: -r /source/deploy/build-requirements.txt
RUN /opt/builder/bin/pip --python /opt/sepsis-cds/bin/python install --no-cache-dir --require-hashes --only-binary :all: -r /source/deploy/requirements.txt
COPY . /source
RUN cd /source && /opt/builder/bin/hatchling build --target wheel
# With no index to ask, this fails if the lock lacks anything that the wheel needs.
RUN /opt/builder/bin/pip --python /opt/sepsis-cds/bin/python install --no-cache-dir --no-index --find-links /source/dist "sepsis-cds[postgres]"

FROM $BASE
COPY --from=build /opt/sepsis-cds /opt/sepsis-cds
ENV SEPSIS_CDS_CONFIG=/etc/sepsis-cds/sepsis-cds.toml MPLCONFIGDIR=/tmp PATH=/opt/sepsis-cds/bin:$PATH
USER 10001:10001
EXPOSE 8000
ENTRYPOINT ["/opt/sepsis-cds/bin/sepsis-cds"]
CMD ["serve", "--host", "0.0.0.0"]
