// The proof search as Pombo's web app does it, on ethers. Arguments: tag, epoch, first nonce, number of proofs.
const { keccak256, toUtf8Bytes } = require('ethers')

const [tag, ...numbers] = process.argv.slice(2)
const [epoch, first, proofs] = numbers.map(Number)

function search(nonce, zeros) {
  while (!keccak256(toUtf8Bytes(`${tag}:${epoch}:${nonce}`)).startsWith(zeros)) nonce++
  return nonce
}

for (let nonce = 0; nonce < 30000; ) nonce = search(nonce, '0x00') + 1 // Lets the compiler warm up.

const nonces = []
const before = process.cpuUsage()
for (let nonce = first; nonces.length < proofs; nonce++) nonces.push((nonce = search(nonce, '0x0000')))
const { user, system } = process.cpuUsage(before)
console.log(JSON.stringify({ nonces, seconds: (user + system) / 1e6 }))
