{{- /* These change the workload that they are given, and print nothing. */}}

{{- define "ovn-lb-kube.setImage" }}
{{- $pod := (index . 0).spec.template.spec }}
{{- $values := index . 1 }}
{{- $container := first $pod.containers }}
{{- $tag := $values.image.tag | default (index . 2).AppVersion | toString }}
{{- $version := ternary (print ":" $tag) (print "@" $values.image.digest) (empty $values.image.digest) }}
{{- $_ := set $container "image" (print $values.image.repository $version) }}
{{- with $values.image.pullPolicy }}{{ $_ = set $container "imagePullPolicy" . }}{{ end }}
{{- with $values.imagePullSecrets }}{{ $_ = set $pod "imagePullSecrets" . }}{{ end }}
{{- end }}

{{- define "ovn-lb-kube.setPlugin" }}
{{- $pod := (index . 0).spec.template.spec }}
{{- $cni := index . 1 }}
{{- $container := first $pod.containers }}
{{- $_ := set $container "command" (concat $container.command $cni.arguments) }}
{{- range $volume := $pod.volumes }}
  {{- with get $cni.hostPaths $volume.name }}{{ $_ = set $volume.hostPath "path" . }}{{ end }}
{{- end }}
{{- end }}

{{- define "ovn-lb-kube.setController" }}
{{- $spec := (index . 0).spec }}
{{- $values := index . 1 }}
{{- $pod := $spec.template.spec }}
{{- $container := first $pod.containers }}
{{- $_ := set $spec "replicas" $values.replicas }}
{{- $_ = set $container "resources" $values.resources }}
{{- $_ = set $container "env" (concat $container.env ($values.env | default list)) }}
{{- $_ = set (first $pod.volumes).secret "secretName" $values.secretName }}
{{- $_ = set $pod "tolerations" (concat $pod.tolerations ($values.tolerations | default list)) }}
{{- $_ = set $pod "hostNetwork" (or $pod.hostNetwork $values.hostNetwork) }}
{{- $_ = set $pod "priorityClassName" $values.priorityClassName }}
{{- range $field := list "nodeSelector" "affinity" "topologySpreadConstraints" }}
  {{- with get $values $field }}{{ $_ = set $pod $field . }}{{ end }}
{{- end }}
{{- $annotations := deepCopy ($values.podAnnotations | default dict) }}
{{- if $values.metrics.annotations }}
  {{- $port := (first $container.ports).containerPort | toString }}
  {{- $_ = merge $annotations (dict "prometheus.io/scrape" "true" "prometheus.io/port" $port) }}
{{- end }}
{{- with $annotations }}{{ $_ = set $spec.template.metadata "annotations" . }}{{ end }}
{{- end }}
