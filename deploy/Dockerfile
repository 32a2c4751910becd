# The service, for compose.yml. This file has not been built.
FROM python:3.13 AS build
COPY . /source
RUN python -m venv /opt/streampr && /opt/streampr/bin/pip install --no-cache-dir "/source[kafka,postgres]"

FROM python:3.13-slim
COPY --from=build /opt/streampr /opt/streampr
USER nobody
ENTRYPOINT ["/opt/streampr/bin/streampr"]
