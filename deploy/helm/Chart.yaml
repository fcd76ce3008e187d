apiVersion: v2
name: thumbtrio
description: The Omniverse thumbnail orchestrator and its workers.
version: 0.1.0
appVersion: "0.1.0"
