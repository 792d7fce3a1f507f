# Each part is a Deployment with a service account of its own. Under a part's name, you can also
# give it its own value for anything from `secretName` down.
services:
  enabled: true
ports:
  enabled: false
  # The DaemonSet takes the image, the pull secrets and these.
  cni:
    # Further options of `ovn-lb-cni install`.
    arguments: []
    # Where a node has other than the usual folder for plugins, configurations, openvswitch or netns.
    hostPaths: {}
multicluster:
  enabled: false
  # Turn this off if the cluster has upstream's ServiceExport and ServiceImport.
  mcsCrds: true

# Empty means the namespace of the release.
namespace: ""

image:
  repository: localhost/ovn-lb-kube
  # Empty means the chart's appVersion.
  tag: ""
  # Such as sha256:…. It takes the tag's place.
  digest: ""
  pullPolicy: ""
# Such as [{name: registry}].
imagePullSecrets: []

# Your Secret with ovn-lb-kube.conf and clouds.yaml.
secretName: ovn-lb-kube
replicas: 2
resources:
  requests:
    cpu: 100m
    memory: 200Mi

nodeSelector: {}
affinity: {}
# Empty spreads the replicas over nodes where it can.
topologySpreadConstraints: []
# Besides those for a fresh cluster: the control plane, CriticalAddonsOnly, and a node that the
# cloud provider has not initialised.
tolerations: []
priorityClassName: system-cluster-critical
# `ports` is always on the host's network. Parts that are cannot share a node.
hostNetwork: false
env: []
podAnnotations: {}

podDisruptionBudget:
  enabled: true
  maxUnavailable: 1

metrics:
  # The annotations prometheus.io/scrape and prometheus.io/port.
  annotations: false
  # For the Prometheus operator.
  podMonitor:
    enabled: false
    labels: {}
