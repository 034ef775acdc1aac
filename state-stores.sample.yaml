# yaml-language-server: $schema=state/config/state-stores.schema.json
# Copy this to state-stores.yaml and keep what you need. Every key is optional: see docs/reference/configuration.md.

# How long a completed task's state stays, unless the task says otherwise. One number works too. The default is 30 days.
cleanupStateAfterSeconds:
  succeeded: 3600
  failed: 604800

stateStores:
  # Always exists, whether or not it is named here.
  DefaultStateStore:
    defaultTaskStateTtl: 2592000  # a net for tasks that never complete

  # In the hub's accounts, in containers of its own.
  Carts:
    concurrency: firstWrite
    defaultTtl: 86400
    partitionDepth: 2

  # In dedicated Cosmos and storage accounts, and only for tokens named EncodeWorker.
  VideoState:
    environment:
      - {name: accountName, value: media}
      - {name: storageTier, value: Premium_ZRS}
      - {name: containerName, value: video}
    scopes: [EncodeWorker]
