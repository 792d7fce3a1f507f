# The image of the Kubernetes side. Its default name in `ovn-lb-kube manifests` is:
#
#   podman build -t localhost/ovn-lb-kube:1.1.0 .
FROM docker.io/library/python:3.13-slim AS build
RUN apt-get update && apt-get install -y --no-install-recommends gcc libc6-dev
WORKDIR /src
COPY LICENSE README.md pyproject.toml setup.cfg tools/constraints.txt ./
COPY ovn_lb_provider ovn_lb_provider
RUN python -m venv /opt/ovn-lb && /opt/ovn-lb/bin/pip install -c constraints.txt '.[k8s]'

FROM docker.io/library/python:3.13-slim
COPY --from=build /opt/ovn-lb /opt/ovn-lb
ENV PATH=/opt/ovn-lb/bin:$PATH PYTHONUNBUFFERED=1
USER 65532
ENTRYPOINT ["ovn-lb-kube"]
