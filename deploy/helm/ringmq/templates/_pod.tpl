{{/* What every pod has. Takes `root`, and its part of the `values`. */}}
{{- define "ringmq.pod" -}}
{{- $all := .root.Values -}}
automountServiceAccountToken: false
enableServiceLinks: false
{{- /* A master under controllers forwards for up to 35 s after SIGTERM, and then writes a checkpoint. */}}
terminationGracePeriodSeconds: 60
{{- with $all.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ . | quote }}
  {{- end }}
{{- end }}
securityContext:
  runAsNonRoot: true
  runAsUser: 10911
  runAsGroup: 10911
  fsGroup: 10911
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {{ toJson $all.seccompProfile }}
nodeSelector: {{ toJson .values.nodeSelector }}
tolerations: {{ toJson .values.tolerations }}
{{- if $all.secretName }}
volumes:
  - name: secret
    secret: { secretName: {{ $all.secretName | quote }}, defaultMode: 0440 }
{{- end }}
{{- end }}

{{/* What every container has. Takes the same. */}}
{{- define "ringmq.container" -}}
{{- $all := .root.Values -}}
image: "{{ $all.image.repository }}:{{ $all.image.tag | default .root.Chart.AppVersion }}"
imagePullPolicy: {{ $all.image.pullPolicy }}
resources: {{ toJson .values.resources }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: { drop: [ALL] }
{{- end }}
