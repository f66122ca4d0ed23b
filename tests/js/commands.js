// The other end of `Script` in tests/support/official.py: commands in and replies out, as JSON lines.
const readline = require('node:readline')

const say = (value) => process.stdout.write(`${JSON.stringify(value)}\n`)

function serve(commands, onEnd) {
  readline
    .createInterface({ input: process.stdin })
    .on('line', async (line) => {
      const { id, command, ...options } = JSON.parse(line)
      try {
        say({ id, result: (await commands[command](options)) ?? null })
      } catch (error) {
        say({ id, error: String(error?.stack ?? error) })
      }
    })
    .on('close', onEnd)
}

module.exports = { say, serve }
