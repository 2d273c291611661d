apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .Release.Name }}-worker
spec:
  replicas: {{ .Values.worker.replicas }}
  selector:
    matchLabels: &labels
      {{- include "tackroom.labels" . | nindent 6 }}
      app.kubernetes.io/component: worker
  template:
    metadata:
      labels: *labels
    spec:
      serviceAccountName: {{ .Release.Name }}
      terminationGracePeriodSeconds: {{ add .Values.worker.drainSeconds 15 }}
      {{- include "tackroom.pod" . | nindent 6 }}
      containers:
        - name: worker
          {{- include "tackroom.container" . | nindent 10 }}
          args:
            - worker
            - --concurrency={{ .Values.worker.concurrency }}
            - --drain={{ .Values.worker.drainSeconds }}s
            - --heartbeat={{ .Values.worker.heartbeatSeconds | default 2 }}s
            - --metrics=0.0.0.0:9470
            {{- range .Values.worker.pools }}
            - --pool={{ . }}
            {{- end }}
          envFrom:
            - secretRef: {name: {{ .Values.secret }}}
            {{- with .Values.worker.secret }}
            - secretRef: {name: {{ . }}}
            {{- end }}
          env:
            - {name: TACKROOM_KUBERNETES_NAMESPACE, value: {{ include "tackroom.sandboxes" . }}}
          ports:
            - {name: metrics, containerPort: 9470}
          resources:
            {{- toYaml .Values.worker.resources | nindent 12 }}
