// What Pombo's apps do with the official SDK, for Node and for the browser alike.
const { Wallet, hexlify, randomBytes } = require('ethers')

const randomHex = (bytes) => hexlify(randomBytes(bytes)).slice(2)

// Nothing here can reach beyond loopback. Giving a descriptor is what stops the SDK's location probe.
function clientConfig({ entryPoints, nodeId, port, browser, chain }) {
  const nowhere = 'http://127.0.0.1:9'
  return {
    environment: 'dev2',
    metrics: false,
    logLevel: 'fatal',
    auth: { privateKey: `0x${randomHex(32)}` },
    ...(chain ? {} : { validation: { permissions: false, partitions: false }, orderMessages: false, gapFill: false }),
    contracts: {
      rpcs: [{ url: chain?.url ?? nowhere }],
      rpcQuorum: 1,
      theGraphUrl: nowhere,
      ethereumNetwork: { chainId: chain?.id ?? 31337 },
      ...(chain ? { streamRegistryChainAddress: chain.registry } : {}),
    },
    network: {
      controlLayer: {
        entryPoints,
        entryPointDiscovery: { enabled: false },
        iceServers: [],
        webrtcAllowPrivateAddresses: true,
        websocketServerEnableTls: false,
        websocketPortRange: port ? { min: port, max: port } : null,
        ...(port ? { websocketHost: '127.0.0.1' } : {}),
        peerDescriptor: {
          nodeId: nodeId ?? randomHex(20),
          type: browser ? 'browser' : 'nodejs',
          ...(port ? { websocket: { host: '127.0.0.1', port, tls: false } } : {}),
        },
      },
    },
  }
}

// JSON in clear, signed by a key that is used once.
async function signedMessage(sdk, streamId, text, privateKey = `0x${randomHex(32)}`) {
  const identity = sdk.EthereumKeyPairIdentity.fromPrivateKey(privateKey)
  const publisher = new Wallet(privateKey).address.toLowerCase()
  return new sdk.MessageSigner(identity).createSignedMessage(
    {
      messageId: new sdk.MessageID(streamId, 0, Date.now(), 0, publisher, randomHex(10)),
      content: new TextEncoder().encode(text),
      contentType: 0,
      encryptionType: 0,
      messageType: sdk.StreamMessageType.MESSAGE,
    },
    1,
  )
}

// Joins, waits for one neighbour and broadcasts. Pombo publishes even if none came; `neighbours` tells.
async function publish(sdk, client, { streamId, contents, keys = [], waitMs }) {
  const node = client.getNode()
  const part = `${streamId}#0`
  const started = Date.now()
  await node.join(part, { minCount: 1, timeout: waitMs }).catch(() => {})
  const joinedMs = Date.now() - started
  for (const [index, text] of contents.entries()) {
    await node.broadcast(await signedMessage(sdk, streamId, text, keys[index] ?? undefined))
  }
  return { neighbours: await node.getNeighbors(part), joinedMs }
}

module.exports = { clientConfig, publish, randomHex, signedMessage }
