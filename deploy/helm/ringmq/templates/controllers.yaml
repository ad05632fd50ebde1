{{- with include "ringmq.controllers" . }}
{{- if has "controller" $.Values.broker.names }}
{{- fail "a broker named controller would take the controllers' StatefulSet; rename the broker" }}
{{- end }}
{{- if eq (toString $.Values.broker.flags.replication) "async" }}
{{- fail "under controllers a master always waits for a slave; remove broker.flags.replication" }}
{{- end }}
{{- if or $.Values.broker.flags.controllers $.Values.controller.flags.controllers }}
{{- fail "the chart lists its own controllers; remove the flag controllers, or set controller.replicas to 0" }}
{{- end }}
{{- $server := dict "root" $ "component" "controller" "port" 9878 "values" $.Values.controller }}
{{- $args := list (printf "--controllers=%s" .) }}
{{ include "ringmq.service" $server }}
---
{{ include "ringmq.statefulSet" (merge (dict "name" "controller" "replicas" $.Values.controller.replicas "args" $args) $server) }}
{{- end }}
