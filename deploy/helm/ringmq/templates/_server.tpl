{{/*
The headless Service and the disruption budget of one kind of server.
Takes `root`, `component` and `port`.
*/}}
{{- define "ringmq.service" -}}
apiVersion: v1
kind: Service
metadata:
  name: {{ .root.Release.Name }}-{{ .component }}
  labels: {{- include "ringmq.selector" . | nindent 4 }}
spec:
  clusterIP: None
  # Replicas must find each other before they are ready, and a pod that is not ready must be scraped.
  publishNotReadyAddresses: true
  selector: {{- include "ringmq.selector" . | nindent 4 }}
  ports:
    - { name: remoting, port: {{ .port }} }
    {{- if eq .component "broker" }}
    - { name: grpc, port: 8081 }
    {{- end }}
    - { name: http, port: 5557 }
{{- if .root.Values.disruptionBudget.enabled }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ .root.Release.Name }}-{{ .component }}
  labels: {{- include "ringmq.selector" . | nindent 4 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- include "ringmq.selector" . | nindent 6 }}
{{- end }}
{{- end }}

{{/*
A StatefulSet. Takes what a Service takes, and `name`, `replicas`, the server's `args`, and its
part of the `values`.
*/}}
{{- define "ringmq.statefulSet" -}}
{{- $all := .root.Values }}
{{- $name := printf "%s-%s" .root.Release.Name .name }}
{{- if gt (len $name) 52 }}
{{- fail (printf "the StatefulSet %s has over 52 characters; shorten the release's or the broker's name" $name) }}
{{- end }}
{{- $labels := printf "%s\nringmq/server: %q" (include "ringmq.selector" .) .name -}}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ $name }}
  labels: {{- $labels | nindent 4 }}
spec:
  serviceName: {{ .root.Release.Name }}-{{ .component }}
  replicas: {{ .replicas }}
  # After a promotion, pod 0 is a slave, and may not be ready before its master has started.
  podManagementPolicy: Parallel
  {{- if and (eq .component "broker") (include "ringmq.controllers" .root) }}
  # A restarted pod gets time to rejoin the sync set, and to hear every consumer's heartbeat, before
  # an update asks the master to hand over.
  minReadySeconds: 35
  {{- end }}
  updateStrategy:
    type: {{ .values.updateStrategy | default "RollingUpdate" }}
  selector:
    matchLabels: {{- $labels | nindent 6 }}
  template:
    metadata:
      labels: {{- $labels | nindent 8 }}
    spec:
      {{- include "ringmq.pod" . | nindent 6 }}
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels: {{- $labels | nindent 20 }}
      containers:
        - name: {{ .component }}
          {{- include "ringmq.container" . | nindent 10 }}
          args:
            - {{ .component }}
            - --listen=0.0.0.0:{{ .port }}
            {{- range .args }}
            - {{ . | quote }}
            {{- end }}
            {{- range $flag, $value := .values.flags }}
            - {{ printf "--%s=%v" $flag (kindIs "float64" $value | ternary (int64 $value) $value) | quote }}
            {{- end }}
          env:
            - name: POD_NAME
              valueFrom: { fieldRef: { fieldPath: metadata.name } }
            - name: POD_INDEX
              valueFrom: { fieldRef: { fieldPath: "metadata.labels['apps.kubernetes.io/pod-index']" } }
            # `ringmq` commands in the pod read these two as well.
            - { name: NAMESRV_ADDR, value: {{ include "ringmq.nameServers" .root | quote }} }
            - { name: RINGMQ_HTTP, value: "0.0.0.0:5557" }
          {{- with .values.envSecretName }}
          envFrom:
            - secretRef: { name: {{ . | quote }} }
          {{- end }}
          ports:
            - { name: remoting, containerPort: {{ .port }} }
            {{- if eq .component "broker" }}
            - { name: grpc, containerPort: 8081 }
            {{- end }}
            - { name: http, containerPort: 5557 }
          # /healthz answers before the store is opened, so a long recovery is not taken for a hang.
          livenessProbe:
            httpGet: { path: /healthz, port: http }
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: { path: /readyz, port: http }
            periodSeconds: 5
            timeoutSeconds: 4
          volumeMounts:
            - { name: data, mountPath: /data }
            {{- if $all.secretName }}
            - { name: secret, mountPath: /etc/ringmq, readOnly: true }
            {{- end }}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .values.storage.className }}
        storageClassName: {{ . | quote }}
        {{- end }}
        resources:
          requests: { storage: {{ .values.storage.size | quote }} }
{{- end }}
