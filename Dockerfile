# `taskstate serve` for a team. See docs/guides/serving.md.
FROM python:3.13-slim AS build
WORKDIR /source
COPY pyproject.toml README.md requirements-dev.txt ./
COPY state state
COPY taskstate taskstate
COPY packages/js/client packages/js/client
RUN python -m venv /opt/taskstate && /opt/taskstate/bin/pip install --no-cache-dir --constraint requirements-dev.txt .

FROM python:3.13-slim
COPY --from=build /opt/taskstate /opt/taskstate
RUN useradd --uid 10001 --no-create-home --home-dir /data taskstate && install -d -o 10001 -m 700 /data
ENV PATH=/opt/taskstate/bin:$PATH TASKSTATE_DATA=/data
USER 10001
WORKDIR /data
VOLUME /data
EXPOSE 7071
HEALTHCHECK --interval=30s --timeout=25s --start-period=30s CMD ["python", "-c", "import http.client as h, sys; c = h.HTTPConnection('127.0.0.1', 7071); c.request('GET', '/api/v1/health'); sys.exit(c.getresponse().status != 200)"]
CMD ["taskstate", "serve", "--host", "0.0.0.0", "--port", "7071"]
