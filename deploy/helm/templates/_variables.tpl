{{/* Each role's variables, as a YAML map. toJson keeps large numbers out of exponent form. */}}

{{- define "thumbtrio.variables.shared" -}}
{{- $consumer := .Values.notifications.eventConsumer }}
{{- $prefixes := list }}
{{- range $consumer.resourcePrefixes }}
{{- $prefixes = append $prefixes (trim (default "" .)) }}
{{- end }}
{{- $prefixes = compact $prefixes | join "," }}
{{- if or $consumer.storageEventQueue.enabled .Values.thumbnailWorker.enabled }}
{{- $_ := required "notifications.eventConsumer.resourcePrefixes is required" $prefixes }}
{{- end }}
NOTIFICATIONS_QUEUE_RESOURCE_PREFIXES: {{ toJson $prefixes }}
NOTIFICATIONS_EVENT_CONSUMER_ENDPOINT: {{ toJson $consumer.endpoint }}
STORAGE_GRPC_ENDPOINT: {{ toJson .Values.storage.endpoint }}
THUMBNAIL_PATH_TEMPLATE: {{ required "thumbnailPathTemplate is required" .Values.thumbnailPathTemplate | toJson }}
STREAM_TIMEOUT_SECS: {{ toJson .Values.streaming.streamTimeoutSecs }}
MAX_RECONNECT_BACKOFF_SECONDS: {{ toJson .Values.streaming.maxReconnectBackoffSecs }}

{{- with .Values.serviceIdentity }}
{{- if ne 1 (list .clientCredentials.enabled .accessTokenFile.enabled .anonymous.enabled | compact | len) }}
{{- fail "enable exactly one of serviceIdentity.clientCredentials, .accessTokenFile and .anonymous" }}
{{- else if .clientCredentials.enabled }}
{{- with .clientCredentials }}
ENABLE_CLIENT_CREDENTIALS: true
CLIENT_CREDENTIALS_OPENID_CONFIGURATION: {{ required "serviceIdentity.clientCredentials.openIdConfigurationUri is required" .openIdConfigurationUri | toJson }}
CLIENT_ID: {{ required "serviceIdentity.clientCredentials.clientId is required" .clientId | toJson }}
CLIENT_SCOPE: {{ toJson .clientScope }}
CLIENT_CREDENTIALS_EXTRA_HEADERS: {{ toJson .extraHeaders }}
CLIENT_CREDENTIALS_EXTRA_BODY_PARAMS: {{ toJson .extraBodyParams }}
{{- end }}
{{- else if .accessTokenFile.enabled }}
ENABLE_ACCESS_TOKEN_FILE: true
ACCESS_TOKEN_FILE_PATH: {{ toJson .accessTokenFile.path }}
ACCESS_TOKEN_FILE_POLL_INTERVAL: {{ toJson .accessTokenFile.pollInterval }}
{{- else }}
ENABLE_ANONYMOUS_IDENTITY: true
{{- end }}
{{- end }}

{{- with .Values.observability }}
RUST_LOG: {{ toJson .logging.level }}
OTEL_RESOURCE_ATTRIBUTES: {{ list "service.instance.id=$(POD_NAME)" .resourceAttributes | compact | join "," | toJson }}
{{- if and .tracing.enabled .tracing.endpoint.grpc }}
OTEL_EXPORTER_OTLP_TRACES_ENDPOINT: {{ toJson .tracing.endpoint.grpc }}
OTEL_TRACES_SAMPLER: parentbased_traceidratio
OTEL_TRACES_SAMPLER_ARG: {{ toJson .tracing.samplingRatio }}
{{- end }}
{{- if and .metrics.enabled .metrics.endpoint.grpc }}
OTEL_EXPORTER_OTLP_METRICS_ENDPOINT: {{ toJson .metrics.endpoint.grpc }}
{{- end }}
{{- end }}
{{- end }}

{{- define "thumbtrio.variables.orchestrator" -}}
{{ include "thumbtrio.variables.shared" . }}
PORT: {{ .Values.service.restPort }}
GRPC_PORT: 0.0.0.0:{{ .Values.service.grpcPort }}
DISABLE_EVENT_CONSUMPTION: {{ not .Values.notifications.eventConsumer.storageEventQueue.enabled }}
EVENT_PROCESSING_MAX_CONCURRENT: {{ toJson .Values.streaming.maxConcurrent }}
{{- if .Values.notifications.eventAggregation.enabled }}
NOTIFICATIONS_EVENT_AGGREGATION_ENDPOINT: {{ toJson .Values.notifications.eventAggregation.endpoint }}
{{- end }}
THUMBNAIL_SIZES: {{ toJson .Values.thumbnailSizes }}
{{- with .Values.thumbnailConfig }}
THUMBNAIL_ENCODING_FORMAT: {{ toJson .encodingFormat }}
THUMBNAIL_TRANSFORM_TYPE: {{ toJson .transformType }}
THUMBNAIL_CROP_STRATEGY: {{ toJson .cropStrategy }}
THUMBNAIL_QUALITY: {{ toJson .quality }}
THUMBNAIL_PRESERVE_ASPECT_RATIO: {{ toJson .preserveAspectRatio }}
{{- end }}
{{- end }}

{{- define "thumbtrio.variables.worker" -}}
{{ include "thumbtrio.variables.shared" . }}
THUMBNAIL_SERVICE_GRPC_ENDPOINT: {{ include "thumbtrio.serviceName" . }}:{{ .Values.service.grpcPort }}
{{- with .Values.workerRuntime }}
HEALTH_PORT: {{ .healthPort }}
MAX_CONCURRENT_CONVERSIONS: {{ toJson .maxConcurrentConversions }}
REDELIVERY_RECYCLE_INTERVAL: {{ toJson .redeliveryRecycleInterval }}
OUTBOUND_REQUEST_TIMEOUT: {{ toJson .outboundRequestTimeout }}
SHUTDOWN_DRAIN_TIMEOUT: {{ toJson .shutdownDrainTimeout }}
MAX_SOURCE_BYTES: {{ toJson .maxSourceBytes }}
MAX_DECODED_PIXELS: {{ toJson .maxDecodedPixels }}
MAX_TRANSFORM_PEAK_BYTES: {{ toJson .maxTransformPeakBytes }}
{{- end }}
{{- end }}
