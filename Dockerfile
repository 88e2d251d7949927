# One image for GPU and CPU. On Linux torch's wheel brings CUDA's libraries and Triton; the host supplies the driver.
ARG BASE=python:3.11-slim-bookworm

FROM ${BASE} AS build
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1
WORKDIR /src
RUN python -m venv /opt/meow
# The dependencies are gigabytes, so they get a layer that outlives edits to the code.
COPY pyproject.toml constraints.txt ./
RUN python -c "import tomllib; print(*tomllib.load(open('pyproject.toml', 'rb'))['project']['dependencies'], sep='\n')" > requirements.txt \
    && /opt/meow/bin/pip install -c constraints.txt -r requirements.txt
COPY . .
RUN /opt/meow/bin/pip install --no-deps --prefix /opt/app .

FROM ${BASE}
# Triton compiles its launchers at run time, with a C compiler and the Python headers of the base image.
RUN apt-get update \
    && apt-get install -y --no-install-recommends gcc libc6-dev \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --create-home meow \
    && install -d -o meow -g meow -m 700 /state /cache
COPY --from=build /opt/meow /opt/meow
COPY --from=build /opt/app /opt/meow
COPY deploy/entrypoint.sh /usr/local/bin/entrypoint.sh
ENV PATH=/opt/meow/bin:$PATH \
    MEOW_HOST=0.0.0.0 \
    MEOW_PORT=8000 \
    MEOW_STATE=/state \
    XDG_CACHE_HOME=/cache \
    TRITON_CACHE_DIR=/cache/triton \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility
USER 10001
WORKDIR /home/meow
EXPOSE 8000
HEALTHCHECK --interval=10s --timeout=5s --start-period=5m \
    CMD ["python", "-c", "import http.client, os; c = http.client.HTTPConnection('127.0.0.1', int(os.environ['MEOW_PORT']), timeout=4); c.request('GET', '/readyz'); raise SystemExit(c.getresponse().status != 200)"]
ENTRYPOINT ["sh", "/usr/local/bin/entrypoint.sh"]
