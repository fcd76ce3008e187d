# These have the names that they have in NVIDIA's chart, but for image.repository and
# serviceIdentity.anonymous. docs/settings.md explains the variable behind each.

image:
  # Required: where you pushed the image. Both roles use it.
  repository: ""
  # The chart's appVersion if blank.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

storage:
  endpoint: storage-service:8011

notifications:
  eventConsumer:
    endpoint: event-consumer-service:50051
    # Required: the storage folders to cover, each ending in a slash.
    resourcePrefixes: []
    storageEventQueue:
      enabled: true
  eventAggregation:
    enabled: true
    endpoint: event-aggregation-service:50051

streaming:
  maxConcurrent: 100
  streamTimeoutSecs: 90
  maxReconnectBackoffSecs: 60

# Required, such as
# "{resource_path}/.thumbs/{width}x{height}/{resource_filename}.auto.{output_encoding}"
thumbnailPathTemplate: ""
thumbnailSizes: 256x256,512x512
thumbnailConfig:
  encodingFormat: PNG
  transformType: FIT
  cropStrategy: SMART
  quality: 85
  preserveAspectRatio: true

workerRuntime:
  healthPort: 8080
  maxConcurrentConversions: 2
  redeliveryRecycleInterval: 60s
  outboundRequestTimeout: 30s
  shutdownDrainTimeout: 30s
  maxSourceBytes: 67108864
  maxDecodedPixels: 64000000
  # For all of a worker's conversions together.
  maxTransformPeakBytes: 1073741824

# Enable exactly one.
serviceIdentity:
  clientCredentials:
    enabled: false
    openIdConfigurationUri: ""
    clientId: ""
    clientScope: ""
    extraHeaders: {}
    extraBodyParams: {}
    # A Secret that exists already.
    clientSecretRef:
      name: ""
      key: CLIENT_SECRET
  accessTokenFile:
    enabled: false
    path: /etc/secrets/access-token/token
    pollInterval: 15s
    # A container that writes the file. Without one, mount it with volumes and volumeMounts.
    provisionerSidecar:
      container: {}
  anonymous:
    enabled: false

observability:
  logging:
    level: info
  tracing:
    enabled: true
    endpoint:
      grpc: ""
    samplingRatio: "0.1"
  metrics:
    enabled: true
    endpoint:
      grpc: ""
  resourceAttributes: ""

service:
  type: ClusterIP
  restPort: 3000
  grpcPort: 50051
  nameOverride: ""
  annotations:
    discovery.omniverse.nvidia.com/enabled: "true"

thumbnailService:
  replicaCount: 1
  # Work in hand gets 30 s; then acknowledgements, requests and telemetry are flushed.
  terminationGracePeriodSeconds: 45
  resources:
    requests: { cpu: 250m, memory: 128Mi }
    limits: { memory: 512Mi }
  autoscaling:
    enabled: false
    minReplicas: 1
    maxReplicas: 10
    targetCPUUtilizationPercentage: 80
  # More variables, as NAME: value. They win over the values above.
  extraVars: {}

thumbnailWorker:
  enabled: true
  replicaCount: 2
  terminationGracePeriodSeconds: 45
  resources:
    requests: { cpu: "1", memory: 512Mi }
    # maxTransformPeakBytes, half as much for sources read ahead, and the processes themselves.
    limits: { memory: 2560Mi }
  autoscaling:
    enabled: false
    minReplicas: 2
    maxReplicas: 20
    targetCPUUtilizationPercentage: 80
  extraVars: {}

# The rest applies to both roles.
serviceAccount:
  create: true
  name: ""
  automount: false
  annotations: {}
podLabels: {}
podAnnotations: {}
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 1000
  fsGroup: 1000
  seccompProfile: { type: RuntimeDefault }
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: { drop: [ALL] }
nodeSelector: {}
tolerations: []
affinity: {}
volumes: []
volumeMounts: []
