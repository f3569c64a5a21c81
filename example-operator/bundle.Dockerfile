# Build from this directory:
#   docker build -f bundle.Dockerfile --build-arg BUNDLE=self-registering -t example-operator-bundle:v0.1.0 .
FROM scratch
ARG BUNDLE=olm-managed
LABEL operators.operatorframework.io.bundle.mediatype.v1=registry+v1 \
      operators.operatorframework.io.bundle.manifests.v1=manifests/ \
      operators.operatorframework.io.bundle.metadata.v1=metadata/ \
      operators.operatorframework.io.bundle.package.v1=workspace-operator \
      operators.operatorframework.io.bundle.channels.v1=stable \
      operators.operatorframework.io.bundle.channel.default.v1=stable
COPY bundle/${BUNDLE}/ /
