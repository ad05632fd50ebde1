{{/* The labels that select a release's pods of one component. Takes `root` and `component`. */}}
{{- define "ringmq.selector" -}}
app.kubernetes.io/name: ringmq
app.kubernetes.io/instance: {{ .root.Release.Name | quote }}
app.kubernetes.io/component: {{ .component }}
{{- end }}

{{/* What follows a pod's name in its DNS name. Takes `root` and `component`. */}}
{{- define "ringmq.domain" -}}
{{ .root.Release.Name }}-{{ .component }}.{{ .root.Release.Namespace }}.svc.{{ .root.Values.clusterDomain }}
{{- end }}

{{/* Every name server, as NAMESRV_ADDR lists them. */}}
{{- define "ringmq.nameServers" -}}
{{- $domain := include "ringmq.domain" (dict "root" . "component" "namesrv") }}
{{- range $index := until (int .Values.namesrv.replicas) }}
{{- if $index }};{{ end }}{{ $.Release.Name }}-namesrv-{{ $index }}.{{ $domain }}:9876
{{- end }}
{{- end }}

{{/* Every controller, as --controllers lists them, or nothing. Reused old values lack the key. */}}
{{- define "ringmq.controllers" -}}
{{- $domain := include "ringmq.domain" (dict "root" . "component" "controller") }}
{{- range $index := until (int (.Values.controller).replicas) }}
{{- if $index }};{{ end }}{{ $.Release.Name }}-controller-{{ $index }}.{{ $domain }}:9878
{{- end }}
{{- end }}
