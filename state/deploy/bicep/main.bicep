// Everything but the blob events, which have to wait for the code: see subscriptions.bicep.

import { Account, Instance, LifecycleEvents, Scale, SigningKeys } from 'types.bicep'

param location string
param tags object

@description('Of the function app, its plan, the vault, the monitoring and the lifecycle topic.')
@minLength(4)
@maxLength(24)
param name string

@description('The storage account of the Functions host. Not that of the hub, which may be premium and so unfit.')
@minLength(3)
@maxLength(24)
param hostStorageName string

@minLength(1)
param accounts Account[]

param databaseName string
param pythonVersion string
param instance Instance
param scale Scale

@description('Past this, telemetry is dropped until the next day.')
@minValue(1)
param telemetryGbPerDay int

param signingKeys SigningKeys

@description('Whether a deleted vault must wait out its 90 days. Once it is on, it cannot be turned off.')
param purgeProtection bool

@description('Without it, no topic is made, and one that exists is left alone.')
param lifecycleEvents LifecycleEvents?

@description('App settings to lay over those that the app has.')
param settings object

@description('The object id of whoever deploys, who needs to create and read the signing key.')
param operatorId string

var packageContainer = 'app-package'
var origin = 'https://${app.properties.defaultHostName}'

// Cosmos often refuses a new account in a busy region. Everything else waits for the accounts, so that a refusal leaves
// nothing that ties the deployment to the region.
module cosmosAccounts 'cosmos.bicep' = [
  for account in accounts: {
    name: 'cosmos-${account.name}'
    params: { location: location, tags: tags, account: account }
  }
]

module hostStorage 'storage.bicep' = {
  name: 'storage-${hostStorageName}'
  params: {
    location: location
    tags: tags
    name: hostStorageName
    sku: 'Standard_LRS'
    containers: [packageContainer]
    browserOrigins: []
  }
  dependsOn: [cosmosAccounts]
}

module stateAccounts 'account.bicep' = [
  for account in accounts: {
    name: 'account-${account.name}'
    params: { location: location, tags: tags, account: account, databaseName: databaseName, appOrigin: origin }
  }
]

resource workspace 'Microsoft.OperationalInsights/workspaces@2022-10-01' = {
  name: name
  location: location
  tags: tags
  properties: { sku: { name: 'PerGB2018' }, workspaceCapping: { dailyQuotaGb: telemetryGbPerDay } }
  dependsOn: [cosmosAccounts]
}

resource insights 'Microsoft.Insights/components@2020-02-02' = {
  name: name
  location: location
  tags: tags
  kind: 'web'
  properties: { Application_Type: 'web', WorkspaceResourceId: workspace.id, DisableLocalAuth: true }
}

// The secret itself is not here, so that no run of this template can replace it.
resource vault 'Microsoft.KeyVault/vaults@2023-07-01' = {
  name: name
  location: location
  tags: tags
  properties: {
    tenantId: subscription().tenantId
    sku: { family: 'A', name: 'standard' }
    enableRbacAuthorization: true
    enableSoftDelete: true
    enablePurgeProtection: purgeProtection ? true : null // Azure refuses false
  }
  dependsOn: [cosmosAccounts]
}

resource lifecycleTopic 'Microsoft.EventGrid/topics@2022-06-15' = if (lifecycleEvents != null) {
  name: name
  location: location
  tags: tags
  properties: { inputSchema: 'CloudEventSchemaV1_0', disableLocalAuth: true }
  dependsOn: [cosmosAccounts]
}

resource plan 'Microsoft.Web/serverfarms@2023-12-01' = {
  name: name
  location: location
  tags: tags
  kind: 'functionapp'
  sku: { tier: 'FlexConsumption', name: 'FC1' }
  properties: { reserved: true }
  dependsOn: [cosmosAccounts]
}

resource app 'Microsoft.Web/sites@2023-12-01' = {
  name: name
  location: location
  tags: tags
  kind: 'functionapp,linux'
  identity: { type: 'SystemAssigned' }
  properties: {
    serverFarmId: plan.id
    httpsOnly: true
    functionAppConfig: {
      runtime: { name: 'python', version: pythonVersion }
      deployment: {
        storage: {
          type: 'blobContainer'
          value: '${hostStorage.outputs.blobEndpoint}${packageContainer}'
          authentication: { type: 'SystemAssignedIdentity' }
        }
      }
      scaleAndConcurrency: {
        instanceMemoryMB: instance.memoryMB
        maximumInstanceCount: scale.maxInstances
        alwaysReady: scale.alwaysReady == 0 ? [] : [{ name: 'http', instanceCount: scale.alwaysReady }]
        triggers: { http: { perInstanceConcurrency: instance.concurrency } }
      }
    }
  }
}

resource noPasswordPublishing 'Microsoft.Web/sites/basicPublishingCredentialsPolicies@2023-12-01' = {
  parent: app
  name: 'scm'
  properties: { allow: false }
}

module appRoles 'app-roles.bicep' = {
  name: 'roles-${name}'
  params: {
    name: app.name
    hostStorageName: hostStorageName
    hasLifecycleTopic: lifecycleEvents != null
    appPrincipalId: app.identity.principalId
    operatorId: operatorId
  }
  dependsOn: [insights, vault, lifecycleTopic]
}

module accountRoles 'account-roles.bicep' = [
  for account in accounts: {
    name: 'roles-${account.name}'
    params: {
      name: account.name
      databaseName: databaseName
      appPrincipalId: app.identity.principalId
      writers: account.writers
    }
    dependsOn: [stateAccounts]
  }
]

// Last, so that a running app never hears of a store before it can reach it.
module appSettings 'app-settings.bicep' = {
  name: 'settings-${name}'
  params: {
    appName: app.name
    current: list('${app.id}/config/appsettings', '2023-12-01').properties
    ofAccounts: [for (account, index) in accounts: stateAccounts[index].outputs.settings]
    wanted: union(
      settings,
      {
        AzureWebJobsStorage__accountName: hostStorageName
        AzureWebJobsStorage__credential: 'managedidentity'
        APPLICATIONINSIGHTS_CONNECTION_STRING: insights.properties.ConnectionString
        APPLICATIONINSIGHTS_AUTHENTICATION_STRING: 'Authorization=AAD'
        PYTHON_APPLICATIONINSIGHTS_ENABLE_TELEMETRY: 'true'
        '${signingKeys.setting}': '@Microsoft.KeyVault(VaultName=${vault.name};SecretName=${signingKeys.secret})'
      },
      lifecycleEvents == null ? {} : { '${lifecycleEvents!.setting}': lifecycleTopic.properties.endpoint }
    )
  }
  dependsOn: [appRoles, accountRoles, noPasswordPublishing]
}

output url string = origin
