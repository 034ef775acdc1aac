// The shapes of the parameters. state/deploy/templates.py makes them from state-stores.yaml.

@export()
@sealed()
type CosmosContainer = {
  @description('As state/config/containers.py defines it.')
  definition: object

  @description('The autoscale ceiling in RU/s. Without one, throughput is left as it is.')
  @minValue(1000)
  maxThroughput: int?
}

@description('Someone besides the app who may read and write the items of one container.')
@export()
@sealed()
type ContainerWriter = {
  principalId: string
  container: string
}

@description('A Cosmos account and a storage account of one name.')
@export()
@sealed()
type Account = {
  @minLength(3)
  @maxLength(24)
  name: string

  serverless: bool
  cosmosContainers: CosmosContainer[]
  writers: ContainerWriter[]

  @description('The app setting that takes the Cosmos endpoint.')
  cosmosSetting: string

  storageSku: string
  blobContainers: string[]

  @description('The app setting that takes the blob endpoint.')
  blobSetting: string
}

@description('As state/deploy/sizing.py works them out.')
@export()
@sealed()
type Instance = {
  memoryMB: int
  concurrency: int
}

@export()
@sealed()
type Scale = {
  @minValue(1)
  @maxValue(1000)
  maxInstances: int

  @minValue(0)
  alwaysReady: int
}

@export()
@sealed()
type SigningKeys = {
  secret: string
  setting: string
}

@export()
@sealed()
type LifecycleEvents = {
  @description('The app setting that takes the endpoint of the topic.')
  setting: string
}
