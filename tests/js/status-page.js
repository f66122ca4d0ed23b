// Drives the status page in Chromium, and tells what it shows, asks for and complains of.
const { execFileSync } = require('node:child_process')
const { chromium } = require('playwright-core')
const { serve } = require('./commands')

const launching = chromium.launch({
  executablePath: execFileSync('sh', ['-c', 'command -v chromium || command -v chromium-browser']).toString().trim(),
  args: ['--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1'],
  timeout: 0,
})
const [requests, complaints] = [[], []]
let page

const commands = {
  async open({ url }) {
    if (!page) {
      page = await (await launching).newPage()
      page.setDefaultTimeout(60_000)
      page.on('request', (request) => requests.push(request.url()))
      page.on('pageerror', (error) => complaints.push(error.message))
      page.on('console', (message) => message.type() === 'error' && complaints.push(message.text()))
    }
    await page.goto(url)
  },

  async unlock({ token }) {
    await page.fill('#token', token)
    await page.keyboard.press('Enter')
  },

  async look({ width, scheme }) {
    await page.setViewportSize({ width, height: 800 })
    await page.emulateMedia({ colorScheme: scheme })
    return page.evaluate(async () => {
      await new Promise(requestAnimationFrame)
      const past = (node, edge) => node.getBoundingClientRect().right > edge + 1
      const spilling = [...document.querySelectorAll('.card *')].filter((node) =>
        past(node, Math.min(innerWidth, node.closest('.card').getBoundingClientRect().right)),
      )
      const { backgroundColor } = getComputedStyle(document.body)
      return { spilling: spilling.length, scrolls: document.documentElement.scrollWidth > innerWidth, backgroundColor }
    })
  },

  click: ({ selector }) => page.click(selector),
  text: ({ selector }) => page.locator(selector).first().innerText(),
  count: ({ selector }) => page.locator(selector).count(),
  seen: () => ({ requests, complaints }),
}

serve(commands, async () => {
  await (await launching).close()
  process.exit()
})
