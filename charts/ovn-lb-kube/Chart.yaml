apiVersion: v2
name: ovn-lb-kube
description: Kubernetes Services, pod port pools and several clusters on Octavia and Neutron
type: application
version: 1.1.0
appVersion: 1.1.0
