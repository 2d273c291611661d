apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}-policy
data:
  policy.yaml: |
    {{- toYaml .Values.policy | nindent 4 }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .Release.Name }}-server
spec:
  replicas: {{ .Values.server.replicas }}
  selector:
    matchLabels: &labels
      {{- include "tackroom.labels" . | nindent 6 }}
      app.kubernetes.io/component: server
  template:
    metadata:
      labels: *labels
    spec:
      # It needs the cluster only to run a change's checks again before a merge.
      serviceAccountName: {{ .Release.Name }}
      {{- include "tackroom.pod" . | nindent 6 }}
      containers:
        - name: server
          {{- include "tackroom.container" . | nindent 10 }}
          args:
            - serve
            - --host=0.0.0.0
            - --url={{ required "Set url to where people reach the console." .Values.url }}
            - --allow-host={{ .Release.Name }}.{{ .Release.Namespace }}.svc
            - --allow-host=$(POD_IP)
            - --policy=/etc/tackroom/policy.yaml
            {{- range .Values.server.args }}
            - {{ . | quote }}
            {{- end }}
          envFrom:
            - secretRef: {name: {{ .Values.secret }}}
          env:
            - {name: TACKROOM_KUBERNETES_NAMESPACE, value: {{ include "tackroom.sandboxes" . }}}
            - name: POD_IP
              valueFrom: {fieldRef: {fieldPath: status.podIP}}
          ports:
            - {name: http, containerPort: 8470}
          readinessProbe:
            httpGet: {path: /readyz, port: http}
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            initialDelaySeconds: 20
            timeoutSeconds: 10
            failureThreshold: 6
          resources:
            {{- toYaml .Values.server.resources | nindent 12 }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}
spec:
  selector:
    {{- include "tackroom.labels" . | nindent 4 }}
    app.kubernetes.io/component: server
  ports:
    - {name: http, port: 80, targetPort: http}
