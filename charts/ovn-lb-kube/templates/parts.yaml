{{- /* files/ has what `ovn-lb-kube manifests` prints for each part. This sets the values in it. */}}
{{- $namespace := .Values.namespace | default .Release.Namespace }}
{{- range $part := list "services" "ports" "multicluster" }}
{{- $values := mergeOverwrite (deepCopy $.Values) (deepCopy (get $.Values $part)) }}
{{- $file := $.Files.Get (printf "files/%s.yaml" $part) }}
{{- $file = replace "namespace: ovn-lb-system" (printf "namespace: %q" $namespace) $file }}
{{- range $text := ternary (splitList "\n---\n" $file) list $values.enabled }}
{{- $object := fromYaml $text }}
{{- $wanted := true }}

{{- if eq $object.kind "CustomResourceDefinition" }}
  {{- /* Deleting one would delete its objects. */}}
  {{- $_ := merge $object.metadata (dict "annotations" (dict "helm.sh/resource-policy" "keep")) }}
  {{- $wanted = or $values.mcsCrds (ne $object.spec.group "multicluster.x-k8s.io") }}
{{- else if eq $object.kind "PodDisruptionBudget" }}
  {{- $_ := set $object.spec "maxUnavailable" $values.podDisruptionBudget.maxUnavailable }}
  {{- $wanted = $values.podDisruptionBudget.enabled }}
{{- else if eq $object.kind "DaemonSet" }}
  {{- include "ovn-lb-kube.setImage" (list $object $values $.Chart) }}
  {{- include "ovn-lb-kube.setPlugin" (list $object $values.cni) }}
{{- else if eq $object.kind "Deployment" }}
  {{- include "ovn-lb-kube.setImage" (list $object $values $.Chart) }}
  {{- include "ovn-lb-kube.setController" (list $object $values) }}
  {{- if $values.metrics.podMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ $object.metadata.name }}
  namespace: {{ quote $namespace }}
  labels: {{ merge dict $object.metadata.labels $values.metrics.podMonitor.labels | toJson }}
spec:
  selector: {{ toJson $object.spec.selector }}
  podMetricsEndpoints:
    - port: health
  {{- end }}
{{- end }}

{{- if $wanted }}
---
{{ toYaml $object }}
{{- end }}
{{- end }}
{{- end }}
