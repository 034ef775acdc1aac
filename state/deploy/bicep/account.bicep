// Where stores live: the containers and the storage account of the hub, or those of one accountName.

import { Account } from 'types.bicep'

param location string
param tags object
param account Account
param databaseName string
param appOrigin string

resource cosmos 'Microsoft.DocumentDB/databaseAccounts@2024-05-15' existing = {
  name: account.name
}

resource database 'Microsoft.DocumentDB/databaseAccounts/sqlDatabases@2024-05-15' = {
  parent: cosmos
  name: databaseName
  properties: { resource: { id: databaseName } }
}

resource containers 'Microsoft.DocumentDB/databaseAccounts/sqlDatabases/containers@2024-05-15' = [
  for container in account.cosmosContainers: {
    parent: database
    name: container.definition.id
    properties: {
      resource: container.definition
      options: container.?maxThroughput == null ? {} : { autoscaleSettings: { maxThroughput: container.?maxThroughput } }
    }
  }
]

module storage 'storage.bicep' = {
  name: 'storage-${account.name}'
  params: {
    location: location
    tags: tags
    name: account.name
    sku: account.storageSku
    containers: account.blobContainers
    browserOrigins: [appOrigin]
  }
}

output settings object = {
  '${account.cosmosSetting}': cosmos.properties.documentEndpoint
  '${account.blobSetting}': storage.outputs.blobEndpoint
}
