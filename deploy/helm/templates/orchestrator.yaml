{{- /* Values of NVIDIA's chart that must not be ignored quietly. */}}
{{- if .Values.synchronousMode }}
{{- fail "synchronousMode is not supported: thumbtrio always generates through the queue" }}
{{- end }}
{{- if (.Values.httpProxy).enabled }}
{{- fail "httpProxy is not supported: route your own ingress to the Service's rest and grpc ports" }}
{{- end }}
{{- include "thumbtrio.role" (dict
  "root" . "role" "orchestrator" "command" "serve" "own" .Values.thumbnailService
  "ports" (dict "rest" .Values.service.restPort "grpc" .Values.service.grpcPort)
  "probePort" "rest" "alive" "/health/live" "ready" "/health"
) }}
