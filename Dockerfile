FROM python:3.11-slim AS build
COPY . /source
RUN python -m venv /opt/turnseal && /opt/turnseal/bin/pip install --no-cache-dir "/source[postgres,otel]"

FROM python:3.11-slim
COPY --from=build /opt/turnseal /opt/turnseal
RUN useradd --uid 10001 --home-dir /data --no-create-home turnseal \
    && install -d -o turnseal -g turnseal -m 700 /data
ENV PATH=/opt/turnseal/bin:$PATH PYTHONUNBUFFERED=1
USER 10001

# The config, the key file and a SQLite store.
WORKDIR /data
VOLUME /data

EXPOSE 8787
HEALTHCHECK --interval=10s --timeout=5s --start-period=30s \
    CMD ["python", "-c", "import http.client as h; c = h.HTTPConnection('127.0.0.1', 8787); c.request('GET', '/readyz'); exit(c.getresponse().status != 200)"]
ENTRYPOINT ["turnseal"]
CMD ["serve", "--host", "0.0.0.0"]
