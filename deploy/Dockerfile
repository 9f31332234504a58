# From the repository's root: docker build -f deploy/Dockerfile -t sepsis-cds .
FROM python:3.11-slim AS build
COPY . /source
RUN python -m venv /opt/sepsis-cds && /opt/sepsis-cds/bin/pip install --no-cache-dir "/source[postgres]"
RUN /opt/sepsis-cds/bin/pip uninstall --yes pip setuptools

FROM python:3.11-slim
COPY --from=build /opt/sepsis-cds /opt/sepsis-cds
ENV SEPSIS_CDS_CONFIG=/etc/sepsis-cds/sepsis-cds.toml MPLCONFIGDIR=/tmp PATH=/opt/sepsis-cds/bin:$PATH
USER 10001:10001
EXPOSE 8000
ENTRYPOINT ["/opt/sepsis-cds/bin/sepsis-cds"]
CMD ["serve", "--host", "0.0.0.0"]
