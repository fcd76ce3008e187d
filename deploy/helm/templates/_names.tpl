{{/* Short enough for a label with "-orchestrator" after it. */}}
{{- define "thumbtrio.name" -}}
{{ .Release.Name | trunc 50 | trimSuffix "-" }}
{{- end }}

{{- define "thumbtrio.serviceName" -}}
{{ .Values.service.nameOverride | default (include "thumbtrio.name" .) }}
{{- end }}

{{- define "thumbtrio.accountName" -}}
{{- $account := .Values.serviceAccount -}}
{{ $account.name | default (ternary (include "thumbtrio.name" .) "default" $account.create) }}
{{- end }}

{{- define "thumbtrio.labels" -}}
app.kubernetes.io/name: {{ .Chart.Name }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}
