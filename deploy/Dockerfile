FROM python:3.14-slim AS build
WORKDIR /source
COPY pyproject.toml requirements.lock README.md LICENSE ./
COPY examples examples
COPY models models
COPY streams streams
COPY service service
RUN python -m venv /opt/driftchain && /opt/driftchain/bin/pip install --no-cache-dir -c requirements.lock .

FROM python:3.14-slim
COPY --from=build /opt/driftchain /opt/driftchain
ENV PATH=/opt/driftchain/bin:$PATH \
    NUMBA_CACHE_DIR=/var/cache/driftchain \
    OPENBLAS_NUM_THREADS=1 \
    DRIFTCHAIN_METRICS_HOST=0.0.0.0
RUN useradd --uid 10001 --user-group --no-create-home driftchain && install -d -o driftchain $NUMBA_CACHE_DIR /scratch
# Numeric, so that Kubernetes can verify runAsNonRoot.
USER 10001:10001
# Playing the demo compiles the numerics, so that a container does not have to.
RUN driftchain demo --seconds 0 --metrics-port 0 --report /dev/null
EXPOSE 9464 8080
HEALTHCHECK --interval=10s --timeout=5s --start-period=30s \
    CMD ["python", "-c", "import urllib.request; urllib.request.urlopen('http://127.0.0.1:9464/healthz', timeout=4)"]
ENTRYPOINT ["driftchain"]
CMD ["serve"]
