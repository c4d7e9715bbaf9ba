# Build from the repository's root: docker build --file deploy/Dockerfile --tag poolkeeper .
ARG BASE=python:3.11-slim

FROM ${BASE} AS build
WORKDIR /source
COPY . .
RUN sh deploy/build.sh /opt/poolkeeper

FROM ${BASE}
LABEL org.opencontainers.image.title=Poolkeeper org.opencontainers.image.licenses=Apache-2.0
COPY --from=build /opt/poolkeeper /opt/poolkeeper
ENV PATH=/opt/poolkeeper/bin:$PATH HOME=/tmp PYTHONDONTWRITEBYTECODE=1 PYTHONUNBUFFERED=1
# Kubernetes can verify runAsNonRoot only for a numeric user.
USER 65532:65532
ENTRYPOINT ["poolkeeper"]
CMD ["run"]
