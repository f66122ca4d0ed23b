// Runs the official SDK's browser build in Chromium, one fresh page for each publisher.
const { execFileSync } = require('node:child_process')
const { once } = require('node:events')
const http = require('node:http')
const esbuild = require('esbuild')
const { chromium } = require('playwright-core')
const { serve } = require('./commands')

const bundling = esbuild.build({
  stdin: {
    contents: `import * as sdk from '@streamr/sdk'; import pombo from './pombo'; Object.assign(globalThis, { sdk, pombo })`,
    resolveDir: __dirname,
  },
  banner: { js: 'globalThis.setImmediate = (f, ...a) => setTimeout(f, 0, ...a); globalThis.clearImmediate = clearTimeout;' },
  define: { global: 'globalThis' },
  platform: 'browser',
  bundle: true,
  write: false,
  logLevel: 'error',
})

const server = http.createServer(async (request, response) => {
  const isScript = request.url === '/sdk.js'
  response.setHeader('content-type', `${isScript ? 'text/javascript' : 'text/html'}; charset=utf-8`)
  response.end(isScript ? (await bundling).outputFiles[0].contents : '<script src="/sdk.js"></script>')
})
const listening = once(server.listen(0, '127.0.0.1'), 'listening')

const launching = chromium.launch({
  executablePath: execFileSync('sh', ['-c', 'command -v chromium || command -v chromium-browser']).toString().trim(),
  args: [
    '--host-resolver-rules=MAP *.test 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1',
    // With these and a microphone, Chromium offers loopback as a WebRTC candidate.
    '--allow-loopback-in-peer-connection',
    '--use-fake-device-for-media-stream',
  ],
})

const pages = new Map()

const commands = {
  async open(options) {
    await listening
    const context = await (await launching).newContext({ ignoreHTTPSErrors: true, permissions: ['microphone'] })
    const page = await context.newPage()
    const websockets = []
    page.on('websocket', (websocket) => websockets.push(websocket.url()))
    pages.set(options.nodeId, { page, websockets })
    await page.goto(`http://127.0.0.1:${server.address().port}/`, { timeout: 0 })
    await page.evaluate((given) => {
      globalThis.descriptions = []
      const describe = RTCPeerConnection.prototype.setRemoteDescription
      RTCPeerConnection.prototype.setRemoteDescription = function (description) {
        descriptions.push(description.type)
        return describe.call(this, description)
      }
      globalThis.client = new sdk.StreamrClient(pombo.clientConfig({ ...given, browser: true }))
      return client.getNodeId()
    }, options)
  },

  // Also tells how the page connected: its websockets, and the kinds of WebRTC description that it received.
  async publish({ nodeId, ...options }) {
    const { page, websockets } = pages.get(nodeId)
    const result = await page.evaluate(
      async (given) => ({ ...(await pombo.publish(sdk, client, given)), descriptions }),
      options,
    )
    return { ...result, websockets }
  },

  // As a user does: no goodbye to the network.
  close: ({ nodeId }) => pages.get(nodeId).page.context().close(),
}

serve(commands, async () => {
  await (await launching).close()
  process.exit()
})
