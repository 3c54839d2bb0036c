# From the repository's root: docker build -f deploy/Dockerfile -t dsom .
FROM python:3.14-slim
COPY pyproject.toml README.md /src/
COPY dsom /src/dsom
RUN pip install --no-cache-dir "/src[netcdf,plot,s3]" && useradd --create-home --uid 1000 dsom
# Nothing in this image can listen or connect without mutual TLS.
ENV NUMBA_CACHE_DIR=/tmp/numba \
    DASK_DISTRIBUTED__COMM__REQUIRE_ENCRYPTION=True \
    DASK_DISTRIBUTED__COMM__TLS__CA_FILE=/tls/cluster.pem \
    DASK_DISTRIBUTED__COMM__TLS__SCHEDULER__CERT=/tls/cluster.pem \
    DASK_DISTRIBUTED__COMM__TLS__WORKER__CERT=/tls/cluster.pem \
    DASK_DISTRIBUTED__COMM__TLS__CLIENT__CERT=/tls/cluster.pem
USER 1000
WORKDIR /home/dsom
CMD ["dsom", "--help"]
