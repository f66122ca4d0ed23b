// Prints what the official SDK sees of a stream: node read-stream.js RPC_URL STREAM_ID USER...
const { StreamrClient, StreamPermission } = require('./sdk')

async function main([url, streamId, ...users]) {
  // The registry's address is the SDK's own for Polygon. It joins no network for these calls.
  const client = new StreamrClient({
    environment: 'polygon',
    metrics: false,
    contracts: { rpcs: [{ url }], rpcQuorum: 1, theGraphUrl: url },
    network: { controlLayer: { entryPoints: [], entryPointDiscovery: { enabled: false }, iceServers: [] } },
  })
  const stream = await client.getStream(streamId)
  const permissions = {}
  for (const user of ['public', ...users]) {
    const who = user === 'public' ? { public: true } : { userId: user, allowPublic: false }
    permissions[user] = []
    for (const permission of Object.values(StreamPermission)) {
      if (await stream.hasPermission({ ...who, permission })) permissions[user].push(permission)
    }
    permissions[user].sort()
  }
  const { description, ...metadata } = await stream.getMetadata()
  return { ...metadata, ...JSON.parse(description), partitions: await stream.getPartitionCount(), permissions }
}

main(process.argv.slice(2)).then(
  (seen) => process.stdout.write(JSON.stringify(seen), () => process.exit(0)),
  (error) => process.stderr.write(`${error.stack}\n`, () => process.exit(1)),
)
