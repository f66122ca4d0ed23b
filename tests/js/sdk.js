// Loads the official Streamr packages so that they run with no install script and no network but loopback.
const Module = require('node:module')

process.env.LOG_LEVEL ??= 'fatal'

const load = Module._load
Module._load = function (name, ...rest) {
  // Only group keys are kept in SQLite, and its native binding is not built.
  if (name === 'sqlite3') return {}
  const loaded = load.call(this, name, ...rest)
  if (name !== 'node-datachannel') return loaded
  return {
    ...loaded,
    // This release refuses the call without a callback that @streamr/dht makes.
    initLogger() {},
    // Left alone, it gathers no candidate on a machine that has only loopback.
    PeerConnection: function (label, config) {
      return new loaded.PeerConnection(label, { ...config, bindAddress: '127.0.0.1' })
    },
  }
}

module.exports = { ...require('@streamr/sdk'), dht: require('@streamr/dht') }
