# Debian gives Python and Redis alike, so one rebuild brings the security fixes of both.
FROM debian:trixie-slim AS build
# The compiler is for architectures on which a dependency has no wheel.
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates gcc libc6-dev python3-dev python3-venv \
    && python3 -m venv /opt/pombo-push
WORKDIR /src
COPY requirements.lock ./
RUN /opt/pombo-push/bin/pip install --no-cache-dir --no-deps -r requirements.lock
COPY pyproject.toml README.md LICENSE ./
COPY pombo_push pombo_push
COPY client client
RUN /opt/pombo-push/bin/pip install --no-cache-dir --no-deps . && /opt/pombo-push/bin/pip check

FROM debian:trixie-slim
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates python3 redis-server tini \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --no-create-home --home-dir /data --shell /usr/sbin/nologin pombo-push \
    && install -d -o pombo-push -g pombo-push -m 0700 /data
COPY --from=build /opt/pombo-push /opt/pombo-push
# A published port reaches only what listens on the container's own address.
ENV PATH=/opt/pombo-push/bin:$PATH DATA_DIR=/data ADMIN_HOST=0.0.0.0 STREAMR_LISTEN=0.0.0.0:32200
USER 10001:10001
WORKDIR /data
VOLUME /data
EXPOSE 8000 32200
HEALTHCHECK --interval=30s --timeout=10s --start-period=150s CMD ["pombo-push", "health"]
# tini reaps the shell that ends the private Redis.
ENTRYPOINT ["tini", "--", "pombo-push"]
CMD ["run"]
