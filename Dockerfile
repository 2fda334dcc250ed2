# An image with the command `shoal` and the Python package, for CPUs. docs/reference/platforms.md says that it is untested.
FROM debian:12-slim AS build
WORKDIR /source
COPY scripts/system-packages scripts/
RUN scripts/system-packages build python
COPY . .
RUN python3 -m venv /opt/shoal && /opt/shoal/bin/pip install --no-cache-dir ".[ray]"
SHELL ["/bin/bash", "-o", "pipefail", "-c"]
# These are the packages of the libraries that Shoal links.
RUN ldd /opt/shoal/lib/python3*/site-packages/shoal/_core.*.so | awk '/=> \//{ print "*/" substr($3, match($3, /[^\/]*$/)) }' \
    | xargs dpkg-query --search | cut -d: -f1 | sort -u >/opt/shoal/packages

FROM debian:12-slim
COPY --from=build /opt/shoal /opt/shoal
RUN apt-get update && xargs apt-get install -y --no-install-recommends python3 ca-certificates </opt/shoal/packages \
    && rm -rf /var/lib/apt/lists/* && useradd --create-home --uid 1000 shoal
ENV PATH=/opt/shoal/bin:$PATH
USER 1000
WORKDIR /home/shoal
CMD ["shoal", "--help"]
