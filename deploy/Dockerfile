# From the repository's root: docker build -f deploy/Dockerfile -t swarm .
FROM python:3.12-slim AS build
WORKDIR /source
COPY pyproject.toml README.md LICENSE ./
COPY analysis analysis
COPY experiments experiments
COPY replay_formats replay_formats
COPY swarm swarm
RUN python -m venv /opt/swarm && /opt/swarm/bin/pip install --no-cache-dir .

FROM python:3.12-slim
COPY --from=build /opt/swarm /opt/swarm
RUN useradd --uid 10001 --create-home swarm && install -d -o swarm -m 700 /data
USER 10001
WORKDIR /data
ENV PATH=/opt/swarm/bin:$PATH SWARM_PROXY_HOST=0.0.0.0 SWARM_PROXY_PORT=8001 SWARM_PROXY_LOG_FORMAT=json
EXPOSE 8001
HEALTHCHECK CMD ["python", "-c", "import os, urllib.request; urllib.request.urlopen(f'http://127.0.0.1:{os.environ[\"SWARM_PROXY_PORT\"]}/swarm/health')"]
ENTRYPOINT ["swarm", "proxy"]
