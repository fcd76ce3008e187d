apiVersion: v1
kind: Service
metadata:
  name: {{ include "thumbtrio.serviceName" . }}
  labels:
    {{- include "thumbtrio.labels" . | nindent 4 }}
  annotations: {{ toJson .Values.service.annotations }}
spec:
  type: {{ .Values.service.type }}
  selector:
    {{- include "thumbtrio.labels" . | nindent 4 }}
    app.kubernetes.io/component: orchestrator
  ports:
    - { name: rest, port: {{ .Values.service.restPort }}, targetPort: rest }
    # Omniverse's discovery looks for a port of this name.
    - { name: grpc, port: {{ .Values.service.grpcPort }}, targetPort: grpc }
