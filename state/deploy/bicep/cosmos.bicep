// A Cosmos account, with nothing in it.

import { Account } from 'types.bicep'

param location string
param tags object
param account Account

resource cosmos 'Microsoft.DocumentDB/databaseAccounts@2024-05-15' = {
  name: account.name
  location: location
  tags: tags
  kind: 'GlobalDocumentDB'
  properties: {
    databaseAccountOfferType: 'Standard'
    locations: [{ locationName: location, failoverPriority: 0 }]
    // A request can only weaken the level of its account.
    consistencyPolicy: { defaultConsistencyLevel: 'Strong' }
    capabilities: account.serverless ? [{ name: 'EnableServerless' }] : []
    backupPolicy: { type: 'Continuous', continuousModeProperties: { tier: 'Continuous7Days' } }
    disableLocalAuth: true
    minimalTlsVersion: 'Tls12'
  }
}
