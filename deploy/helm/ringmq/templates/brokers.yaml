{{- $server := dict "root" . "component" "broker" "port" 10911 "values" .Values.broker }}
{{ include "ringmq.service" $server }}
{{- /* Kubernetes puts a pod's own full name in its /etc/hosts, so that resolves from the start. */}}
{{- $advertise := printf "--advertise=$(POD_NAME).%s" (include "ringmq.domain" $server) }}
{{- range .Values.broker.names }}
{{- $args := list (printf "--name=%s" .) "--id=$(POD_INDEX)" "--grpc-listen=0.0.0.0:8081" $advertise }}
{{- /* Under controllers, the ids leave it to pod 0 to create the log, and let manual pods be adopted. */}}
{{- with include "ringmq.controllers" $ }}
{{- $args = append $args (printf "--controllers=%s" .) }}
{{- end }}
---
{{ include "ringmq.statefulSet" (merge (dict "name" . "replicas" (add1 $.Values.broker.slaves) "args" $args) $server) }}
{{- end }}
