// Hosts official Streamr nodes for tests/support/official.py. Commands and replies are JSON lines.
const { say, serve } = require('./commands')
const sdk = require('./sdk')
const pombo = require('./pombo')

const nodes = new Map()
const raw = (descriptor) => ({ ...descriptor, nodeId: Buffer.from(descriptor.nodeId, 'hex'), type: 0 })

const commands = {
  // A node of the network that is in no stream. With no entry points, it is one itself.
  async dht({ nodeId, port, entryPoints }) {
    const websocket = port ? { host: '127.0.0.1', port, tls: false } : undefined
    const peerDescriptor = raw({ nodeId, websocket })
    const known = entryPoints.length ? entryPoints.map(raw) : [peerDescriptor]
    const node = new sdk.dht.DhtNode({
      peerDescriptor,
      entryPoints: known,
      websocketHost: '127.0.0.1',
      websocketPortRange: port ? { min: port, max: port } : undefined,
      websocketServerEnableTls: false,
      webrtcAllowPrivateAddresses: true,
      iceServers: [],
    })
    nodes.set(nodeId, { dht: node, stop: () => node.stop() })
    await node.start()
    await node.joinDht(known)
  },

  async client(options) {
    const client = new sdk.StreamrClient(pombo.clientConfig(options))
    nodes.set(options.nodeId, { client, received: 0, stop: () => client.destroy() })
  },

  // The SDK checks each signature before it calls back.
  async subscribe({ nodeId, streamId, countOnly }) {
    const node = nodes.get(nodeId)
    await node.client.subscribe({ id: streamId, partition: 0 }, (content) => {
      node.received += 1
      if (!countOnly) say({ nodeId, content })
    })
  },

  publish: ({ nodeId, ...options }) => pombo.publish(sdk, nodes.get(nodeId).client, options),

  neighbours: ({ nodeId, streamId }) => nodes.get(nodeId).client.getNode().getNeighbors(`${streamId}#0`),

  count: ({ nodeId }) => nodes.get(nodeId).received,

  async store({ nodeId, key, text, through }) {
    const node = nodes.get(nodeId).dht
    const data = { typeUrl: 'text', value: Buffer.from(text) }
    const storers = await (through ? node.storeDataToDhtViaPeer(key, data, raw(through)) : node.storeDataToDht(key, data))
    return storers.map(sdk.dht.toNodeId)
  },

  async fetch({ nodeId, key, through }) {
    const node = nodes.get(nodeId).dht
    const entries = await (through ? node.fetchDataFromDhtViaPeer(key, raw(through)) : node.fetchDataFromDht(key))
    return entries
      .filter((entry) => !entry.deleted)
      .map((entry) => ({ creator: sdk.dht.toDhtAddress(entry.creator), text: Buffer.from(entry.data.value).toString() }))
  },

  delete: ({ nodeId, key }) => nodes.get(nodeId).dht.deleteDataFromDht(key, true),

  async stop({ nodeId }) {
    await nodes.get(nodeId).stop()
    nodes.delete(nodeId)
  },
}

// The SDK lets some rejections escape while a node shuts down.
process.on('unhandledRejection', () => {})

// An orderly exit can hang in the WebRTC library's threads.
serve(commands, () => process.kill(process.pid, 'SIGKILL'))
