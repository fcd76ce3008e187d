{{/* One role's Deployment and autoscaler. `own` holds that role's values. */}}
{{- define "thumbtrio.role" -}}
{{- $values := .root.Values }}
{{- $name := printf "%s-%s" (include "thumbtrio.name" .root) .role }}
{{- $labels := set (include "thumbtrio.labels" .root | fromYaml) "app.kubernetes.io/component" .role }}
{{- $variables := include (print "thumbtrio.variables." .role) .root | fromYaml }}
{{- range $variable, $value := .own.extraVars }}
{{- $_ := set $variables $variable $value }}
{{- end }}
{{- $credentials := $values.serviceIdentity.clientCredentials }}
{{- $tokenFile := $values.serviceIdentity.accessTokenFile }}
{{- $sidecar := and $tokenFile.enabled $tokenFile.provisionerSidecar.container }}
{{- $volumes := $values.volumes | default list }}
{{- $tokenMounts := list }}
{{- if $sidecar }}
{{- $volumes = append $volumes (dict "name" "access-token" "emptyDir" (dict "medium" "Memory")) }}
{{- $tokenMounts = list (dict "name" "access-token" "mountPath" (dir $tokenFile.path)) }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
  labels: {{ toJson $labels }}
spec:
  {{- if not .own.autoscaling.enabled }}
  replicas: {{ .own.replicaCount }}
  {{- end }}
  selector:
    matchLabels: {{ toJson $labels }}
  template:
    metadata:
      labels: {{ merge dict $labels $values.podLabels | toJson }}
      annotations: {{ toJson $values.podAnnotations }}
    spec:
      terminationGracePeriodSeconds: {{ .own.terminationGracePeriodSeconds }}
      # A Service called "grpc" or "health" would otherwise set GRPC_PORT or HEALTH_PORT.
      enableServiceLinks: false
      serviceAccountName: {{ include "thumbtrio.accountName" .root }}
      automountServiceAccountToken: {{ $values.serviceAccount.automount }}
      imagePullSecrets: {{ toJson $values.image.pullSecrets }}
      securityContext: {{ toJson $values.podSecurityContext }}
      nodeSelector: {{ toJson $values.nodeSelector }}
      tolerations: {{ toJson $values.tolerations }}
      affinity: {{ toJson $values.affinity }}
      volumes: {{ toJson $volumes }}
      containers:
        - name: {{ .role }}
          image: "{{ required "image.repository is required" $values.image.repository }}:{{ $values.image.tag | default .root.Chart.AppVersion }}"
          imagePullPolicy: {{ $values.image.pullPolicy }}
          args: [{{ .command }}]
          ports:
            {{- range $port, $number := .ports }}
            - { name: {{ $port }}, containerPort: {{ $number }} }
            {{- end }}
          # Two minutes: the first token may take one.
          startupProbe:
            httpGet: { port: {{ .probePort }}, path: {{ .alive }} }
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: { port: {{ .probePort }}, path: {{ .alive }} }
            timeoutSeconds: 5
          readinessProbe:
            httpGet: { port: {{ .probePort }}, path: {{ .ready }} }
            timeoutSeconds: 5
          resources: {{ toJson .own.resources }}
          securityContext: {{ toJson $values.securityContext }}
          volumeMounts: {{ concat ($values.volumeMounts | default list) $tokenMounts | toJson }}
          env:
            - name: POD_NAME
              valueFrom:
                fieldRef: { fieldPath: metadata.name }
            {{- if $credentials.enabled }}
            - name: CLIENT_SECRET
              valueFrom:
                secretKeyRef:
                  name: {{ required "serviceIdentity.clientCredentials.clientSecretRef.name is required" $credentials.clientSecretRef.name | quote }}
                  key: {{ quote $credentials.clientSecretRef.key }}
            {{- end }}
            {{- range $variable, $value := $variables }}
            {{- if not (kindIs "invalid" $value) }}
            - name: {{ quote $variable }}
              value: {{ kindIs "string" $value | ternary $value (toJson $value) | quote }}
            {{- end }}
            {{- end }}
        {{- with $sidecar }}
        {{- $mounts := dict "volumeMounts" (concat (.volumeMounts | default list) $tokenMounts) }}
        - {{ merge $mounts . (dict "name" "token-provisioner" "securityContext" $values.securityContext) | toJson }}
        {{- end }}
{{- if .own.autoscaling.enabled }}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: {{ $name }}
  labels: {{ toJson $labels }}
spec:
  scaleTargetRef: { apiVersion: apps/v1, kind: Deployment, name: {{ $name }} }
  minReplicas: {{ .own.autoscaling.minReplicas }}
  maxReplicas: {{ .own.autoscaling.maxReplicas }}
  metrics:
    - type: ContainerResource
      containerResource:
        name: cpu
        container: {{ .role }}
        target:
          type: Utilization
          averageUtilization: {{ .own.autoscaling.targetCPUUtilizationPercentage }}
{{- end }}
{{- end }}
