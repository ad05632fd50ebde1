{{- if .Values.console.enabled }}
{{- $labels := include "ringmq.selector" (dict "root" . "component" "console") }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .Release.Name }}-console
  labels: {{- $labels | nindent 4 }}
spec:
  # Sign-ins and the history are in its memory, so a second would share neither.
  replicas: 1
  selector:
    matchLabels: {{- $labels | nindent 6 }}
  template:
    metadata:
      labels: {{- $labels | nindent 8 }}
    spec:
      {{- include "ringmq.pod" (dict "root" . "values" .Values.console) | nindent 6 }}
      containers:
        - name: console
          {{- include "ringmq.container" (dict "root" . "values" .Values.console) | nindent 10 }}
          args: {{ prepend .Values.console.args "console" | toJson }}
          env:
            - { name: NAMESRV_ADDR, value: {{ include "ringmq.nameServers" . | quote }} }
          {{- if .Values.secretName }}
          volumeMounts:
            - { name: secret, mountPath: /etc/ringmq, readOnly: true }
          {{- end }}
{{- end }}
