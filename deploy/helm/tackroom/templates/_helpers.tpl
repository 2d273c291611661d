{{- define "tackroom.sandboxes" -}}
{{ .Values.sandboxes.namespace | default (printf "%s-sandboxes" .Release.Namespace) }}
{{- end }}

{{- define "tackroom.labels" -}}
app.kubernetes.io/name: tackroom
app.kubernetes.io/instance: {{ .Release.Name }}
{{- end }}

{{- define "tackroom.pod" -}}
enableServiceLinks: false
securityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  seccompProfile: {type: RuntimeDefault}
volumes:
  - {name: home, emptyDir: {}}
  - {name: tmp, emptyDir: {}}
  - name: policy
    configMap: {name: {{ .Release.Name }}-policy}
  {{- with .Values.sshSecret }}
  - name: ssh
    secret: {secretName: {{ . }}, defaultMode: 0440}
  {{- end }}
{{- end }}

{{- define "tackroom.container" -}}
image: {{ required "Set image to one that you built from deploy/Dockerfile." .Values.image | quote }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
volumeMounts:
  - {name: home, mountPath: /var/lib/tackroom}
  - {name: tmp, mountPath: /tmp}
  - {name: policy, mountPath: /etc/tackroom, readOnly: true}
  {{- if .Values.sshSecret }}
  - {name: ssh, mountPath: /var/lib/tackroom/.ssh, readOnly: true}
  {{- end }}
{{- end }}
