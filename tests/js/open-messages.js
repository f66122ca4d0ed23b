// A check on the Python client: an official SDK subscriber, behind which node:crypto and ethers alone open
// envelopes and verify wakes. Driven by `Script` in tests/support/official.py.
const crypto = require('node:crypto')
const { computeAddress, getBytes, id } = require('ethers')
const { serve } = require('./commands')
const sdk = require('./sdk')
const { clientConfig } = require('./pombo')

function open({ epk, iv, ct }, relayKey) {
  const exchange = crypto.createECDH('secp256k1')
  exchange.setPrivateKey(getBytes(relayKey))
  const secret = exchange.computeSecret(getBytes(epk))
  const key = Buffer.from(crypto.hkdfSync('sha256', secret, 'pombo-push-sealed-v1', 'aes-256-gcm', 32))
  const sealed = Buffer.from(ct, 'base64')
  const cipher = crypto.createDecipheriv('aes-256-gcm', key, Buffer.from(iv, 'base64'))
  cipher.setAuthTag(sealed.subarray(-16))
  return JSON.parse(Buffer.concat([cipher.update(sealed.subarray(0, -16)), cipher.final()]))
}

function read({ publisherId, content }, relayKey) {
  if (content.type === 'sealed') {
    const signedByEpk = computeAddress(content.epk).toLowerCase() === publisherId.toLowerCase()
    return { ...open(content, relayKey), valid: content.v === 1 && signedByEpk }
  }
  const { tag, epoch, nonce, pow, timestamp } = content
  const timely = Math.abs(Math.floor(timestamp / 10000) - epoch) <= 1
  return { ...content, valid: timely && pow.startsWith('0x0000') && pow === id(`${tag}:${epoch}:${nonce}`) }
}

const messages = []

const commands = {
  // The SDK checks each signature before it calls back.
  async subscribe({ streamId, ...options }) {
    const client = new sdk.StreamrClient(clientConfig(options))
    await client.subscribe({ id: streamId, partition: 0 }, (content, { publisherId }) => {
      messages.push({ publisherId, content })
    })
  },

  count: () => messages.length,

  read: ({ relayKey }) => messages.map((message) => ({ ...read(message, relayKey), publisher: message.publisherId })),
}

serve(commands, () => process.exit(0))
