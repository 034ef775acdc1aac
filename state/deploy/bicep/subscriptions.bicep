// Blob events for each store. Event Grid looks for the function when a subscription is made, so publish the code first.

@sealed()
type Store = {
  @description('The system topic of its storage account.')
  topic: string

  container: string
}

param location string
param tags object

@description('The storage accounts that have no system topic yet. Each gets one of its own name, and may have no other.')
param accountsWithoutTopic string[]

param stores Store[]
param appName string
param functionName string

resource topics 'Microsoft.EventGrid/systemTopics@2022-06-15' = [
  for account in accountsWithoutTopic: {
    name: account
    location: location
    tags: tags
    properties: {
      source: resourceId('Microsoft.Storage/storageAccounts', account)
      topicType: 'Microsoft.Storage.StorageAccounts'
    }
  }
]

// One for each store, since the filter of a shared subscription holds only 25 containers.
// No dead letters are kept: an event is only a hint, and keeping them takes a role on a whole storage account.
resource subscriptions 'Microsoft.EventGrid/systemTopics/eventSubscriptions@2022-06-15' = [
  for store in stores: {
    name: '${store.topic}/${store.container}'
    properties: {
      eventDeliverySchema: 'EventGridSchema'
      filter: {
        includedEventTypes: ['Microsoft.Storage.BlobCreated', 'Microsoft.Storage.BlobDeleted']
        subjectBeginsWith: '/blobServices/default/containers/${store.container}/blobs/'
      }
      destination: {
        endpointType: 'AzureFunction'
        properties: { resourceId: resourceId('Microsoft.Web/sites/functions', appName, functionName) }
      }
      retryPolicy: { maxDeliveryAttempts: 30, eventTimeToLiveInMinutes: 1440 }
    }
    dependsOn: [topics]
  }
]
