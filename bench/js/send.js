// The Node senders, each set up for its best speed. bench/peers.py describes how they are driven.
const fs = require('node:fs')
const http2 = require('node:http2')
const https = require('node:https')
const readline = require('node:readline')

const env = process.env
const IN_FLIGHT = Number(env.IN_FLIGHT)
const DAY = 86400

const wake = () => ({ type: 'wake', tag: '0x2a', channelType: 'public', timestamp: Date.now() })

// Runs `send` on every item, `width` at a time, and adds up what it returns.
async function pooled(items, width, send) {
  let next = 0
  let accepted = 0
  const work = async () => {
    while (next < items.length) {
      const count = await send(items[next++])
      accepted += count
    }
  }
  await Promise.all(Array.from({ length: width }, work))
  return accepted
}

const batches = (items, size) =>
  Array.from({ length: Math.ceil(items.length / size) }, (_, i) => items.slice(i * size, (i + 1) * size))

const senders = {
  async 'node-apn'() {
    const apn = require('@parse/node-apn')
    const { hostname, port } = new URL(env.APNS_URL)
    const token = { key: Buffer.from(env.APNS_KEY), keyId: env.APNS_KEY_ID, teamId: env.APNS_TEAM_ID }
    const provider = new apn.Provider({ token, address: hostname, port: Number(port), requestTimeout: 30000 })
    return (devices) => {
      const note = new apn.Notification({ body: 'New message', mutableContent: 1, payload: wake() })
      Object.assign(note, { topic: env.APNS_TOPIC, pushType: 'alert', expiry: Math.floor(Date.now() / 1000) + DAY })
      const tokens = devices.map((device) => device.apnsToken)
      return pooled(batches(tokens, 250), IN_FLIGHT / 250, async (batch) => (await provider.send(note, batch)).sent.length)
    }
  },

  async 'firebase-admin'() {
    // Its host is fixed, and nginx refuses the `:scheme` that it sends, which ends in a colon.
    const connect = http2.connect
    http2.connect = (_, options) => {
      const session = connect(env.FCM_URL, options)
      const request = session.request.bind(session)
      session.request = (headers) => request({ ...headers, ':scheme': 'https' })
      return session
    }
    const credential = { getAccessToken: async () => ({ access_token: env.FCM_ACCESS_TOKEN, expires_in: 3600 }) }
    require('firebase-admin/app').initializeApp({ credential, projectId: env.FCM_PROJECT })
    const messaging = require('firebase-admin/messaging').getMessaging()
    return (devices) => {
      const shared = { data: { ...wake(), timestamp: `${Date.now()}` }, android: { priority: 'high', ttl: DAY * 1000 } }
      const messages = devices.map((device) => ({ ...shared, token: device.fcmToken }))
      // A call takes 500 at most, and opens a connection of its own, with 100 streams.
      return pooled(batches(messages, 500), IN_FLIGHT / 100, async (batch) => (await messaging.sendEach(batch)).successCount)
    }
  },

  async 'web-push'() {
    const webPush = await import('web-push')
    // Signed once. Left to itself, the library signs a token for every push.
    const headers = webPush.getVapidHeaders(`https://${env.WEBPUSH_HOSTS}`, ...vapid(), 'aes128gcm')
    const agent = new https.Agent({ keepAlive: true, maxFreeSockets: IN_FLIGHT })
    return webPushSender(webPush, { headers, agent }, 200)
  },

  // As the Node relay sends.
  async 'web-push-in-turn'() {
    const webPush = await import('web-push')
    webPush.setVapidDetails(...vapid())
    return webPushSender(webPush, {}, 1)
  },
}

const vapid = () => [`mailto:${env.VAPID_EMAIL}`, env.VAPID_PUBLIC_KEY, env.VAPID_PRIVATE_KEY]

const webPushSender = (webPush, options, width) => (devices) => {
  const payload = JSON.stringify(wake())
  return pooled(devices, width, async (device) => {
    await webPush.sendNotification(device, payload, { TTL: DAY, urgency: 'high', ...options })
    return 1
  })
}

async function main([name, file]) {
  const devices = JSON.parse(fs.readFileSync(file))
  const fanOut = await senders[name]()
  for await (const count of readline.createInterface({ input: process.stdin })) {
    console.log(`${await fanOut(devices.slice(0, Number(count)))}`)
  }
  process.exit()
}

main(process.argv.slice(2))
