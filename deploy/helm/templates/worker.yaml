{{- if .Values.thumbnailWorker.enabled }}
{{- include "thumbtrio.role" (dict
  "root" . "role" "worker" "command" "worker" "own" .Values.thumbnailWorker
  "ports" (dict "health" .Values.workerRuntime.healthPort)
  "probePort" "health" "alive" "/healthz" "ready" "/readyz"
) }}
{{- end }}
