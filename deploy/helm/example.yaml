# The least that an installation must say.
image:
  repository: registry.example/thumbtrio
notifications:
  eventConsumer:
    resourcePrefixes:
      - https://storage.example/assets/
thumbnailPathTemplate: "{resource_path}/.thumbs/{width}x{height}/{resource_filename}.auto.{output_encoding}"
serviceIdentity:
  clientCredentials:
    enabled: true
    openIdConfigurationUri: https://login.example/.well-known/openid-configuration
    clientId: thumbnails
    clientSecretRef:
      name: thumbnail-identity
