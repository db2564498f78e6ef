# One image for the command, Spark's executors and Ray's nodes. From the repository's root:
#   docker build --file infra/Dockerfile --tag thaw .
# For GPUs, add --build-arg EXTRAS=cluster,vllm --build-arg CONSTRAINTS=/dev/null
FROM apache/spark:4.2.0 AS spark

FROM python:3.11-slim-bookworm
ARG EXTRAS=cluster
ARG CONSTRAINTS=constraints.txt
# Spark's entry point needs tini, its scripts ps, KubeRay's probes wget, and vLLM a C compiler.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends \
        openjdk-17-jre-headless tini procps wget gcc libc6-dev \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 185 --create-home spark

WORKDIR /opt/thaw
COPY pyproject.toml constraints.txt README.md ./
COPY libs libs
COPY jobs jobs
COPY ray_workers ray_workers
ENV SPARK_HOME=/usr/local/lib/python3.11/site-packages/pyspark
RUN pip install --no-cache-dir --constraint "$CONSTRAINTS" ".[$EXTRAS]" \
    && XDG_CACHE_HOME=/tmp/cache python -m thaw.engines.jars "$SPARK_HOME/jars" \
    && rm -rf /tmp/cache

# It starts an executor when Kubernetes asks for one, and runs any other command as it is.
COPY --from=spark /opt/entrypoint.sh /opt/entrypoint.sh
USER 185
WORKDIR /home/spark
ENTRYPOINT ["/opt/entrypoint.sh"]
CMD ["thaw", "--help"]
