// Asks for the admin token, polls /admin/status, and shows it. URLs are relative, so a proxy may add a path.
import { drawBars, html } from './charts.js'

const POLL_MS = 2000
const TIMEOUT_MS = 8000
const MOST_REFUSALS = 5
const ACCEPTED = ['wake', 'registration', 'unregistration']
const STATES = {
  ok: ['ok', 'Working'],
  idle: ['idle', 'Idle'],
  off: ['idle', 'Not set up'],
  retrying: ['warn', 'Errors'],
  paused: ['warn', 'Paused'],
  failing: ['bad', 'Failing'],
}
const NETWORKS = { own: 'Its own', joined: 'Custom', public: 'Public' }

const $ = (id) => document.getElementById(id)
const sum = (numbers) => numbers.reduce((total, number) => total + number, 0)
const whole = (number) => (number == null ? '–' : number.toLocaleString('en'))
const counted = (number, noun) => `${whole(number)} ${noun}${number === 1 ? '' : 's'}`
const compact = new Intl.NumberFormat('en', { notation: 'compact' }).format
const hex = (number) => number.toString(16)
const tagName = (index) => `0x${hex(index).padStart(2, '0')}`

function duration(seconds) {
  if (seconds == null) return '–'
  if (seconds < 1) return `${Math.round(seconds * 1000)} ms`
  if (seconds < 10) return `${+seconds.toFixed(1)} s`
  const [size, unit] = [[86400, 'd'], [3600, 'h'], [60, 'min']].find(([size]) => seconds >= 2 * size) ?? [1, 's']
  return `${Math.floor(seconds / size)} ${unit}`
}

// By the relay's clock, since the browser's may differ.
const ago = (status, time) => (status.time - time < 2 ? 'just now' : `${duration(Math.round(status.time - time))} ago`)

function showState(kind, text, problems) {
  $('state').className = `pill ${kind}`
  if ($('state').textContent !== text) $('state').textContent = text
  document.title = `${text} · pombo-push`
  $('problems').replaceChildren(...problems.map(([what, fix]) => html('li', {}, html('b', {}, what), ' ', fix)))
}

function showHealth(status) {
  const { notReady, stuck, store } = status
  const failing = status.services.filter(({ state }) => state === 'failing')
  const problems = [
    stuck && ["The relay's loops are stuck.", 'Restart it.'],
    notReady && [`Not ready: ${notReady}.`, 'Run pombo-push doctor for the fix.'],
    !notReady && !store && ['Redis does not answer in time.', 'Run pombo-push doctor for the fix.'],
    store && store.registrations >= store.capacity && ['The store is full.', 'Raise MAX_REGISTRATIONS.'],
    status.streamr.unreachable && ['STREAMR_PUBLIC_URL does not lead here.', 'Run pombo-push doctor for the fix.'],
    ...status.streamProblems.map((problem) => ['On chain:', problem]),
    ...failing.map(({ name, reason, fix }) => [`${name} is failing: ${reason}.`, fix]),
  ].filter(Boolean)
  const troubled = problems.length || status.services.some(({ state }) => state === 'paused')
  if (notReady || stuck) showState('bad', stuck ? 'Stuck' : 'Not ready', problems)
  else showState(troubled ? 'warn' : 'ok', troubled ? 'Needs attention' : 'Ready', problems)
}

function messageCounts({ messages }) {
  const refusals = Object.entries(messages).filter(([outcome]) => !ACCEPTED.includes(outcome))
  const registrations = (messages.registration ?? 0) + (messages.unregistration ?? 0)
  return { wakes: messages.wake ?? 0, registrations, refused: sum(refusals.map(([, count]) => count)), refusals }
}

function showCharts({ history: { sum: total, points, minutes, pointSeconds } }) {
  const draw = (id, label, least, format, bar) => {
    const bars = points.map((point) => {
      const [parts, text] = bar(point)
      return { parts, title: `${new Date(point.start * 1000).toLocaleTimeString()}: ${text}` }
    })
    drawBars($(id), { bars, minutes, least, format, label })
  }
  const { wakes, registrations } = messageCounts(total)
  $('wakes').textContent = whole(wakes)
  $('wakes-note').textContent = `${wakes === 1 ? 'wake' : 'wakes'}, and ${counted(registrations, 'registration')}`
  draw('messages-chart', 'Messages over time', 4, compact, (point) => {
    const { wakes, registrations, refused } = messageCounts(point)
    const text = `${counted(wakes, 'wake')}, ${counted(registrations, 'registration')}, ${whole(refused)} refused`
    return [[['first', wakes], ['second', registrations], ['quiet', refused]], text]
  })

  $('accepted').textContent = whole(total.accepted)
  $('accepted-note').textContent = `accepted, and ${whole(total.failed)} failed`
  draw('pushes-chart', 'Pushes over time', 4, compact, ({ accepted, gone, failed }) => [
    [['good', accepted], ['quiet', gone], ['failed', failed]],
    `${whole(accepted)} accepted, ${whole(gone)} gone, ${whole(failed)} failed`,
  ])

  $('median').textContent = duration(total.p50)
  $('median-note').textContent = total.p50 == null ? 'no push yet' : `median, and 95% within ${duration(total.p95)}`
  draw('latency-chart', 'Time from wake to push', 0.02, duration, ({ p50, p95 }) => [
    [['first', p50 ?? 0], ['pale', p95 - p50]],
    p50 == null ? 'no push' : `median ${duration(p50)}, 95% within ${duration(p95)}`,
  ])
  $('messages-unit').textContent = $('pushes-unit').textContent = `per ${duration(pointSeconds)}`
}

function showServices(status) {
  const rows = status.services.map((service) => {
    const [kind, word] = STATES[service.state]
    const number = (label) => html('td', { class: 'number', 'data-label': label }, whole(service[label]))
    const when = service.lastFailed ? ` ${ago(status, service.lastFailed)}` : ''
    const reason = service.reason ? [html('code', { title: service.fix }, service.reason), when] : []
    return html(
      'tr',
      { 'data-service': service.service },
      html('th', { scope: 'row' }, service.name),
      html('td', { class: 'state' }, html('span', { class: `dot ${kind}` }, word)),
      ...['devices', 'accepted', 'gone', 'failed'].map(number),
      html('td', { class: 'reason' }, ...reason),
    )
  })
  $('services').replaceChildren(...rows)
}

function showLists(status) {
  const { streamr, store } = status
  const list = (id, rows) =>
    $(id).replaceChildren(...rows.flatMap(([name, value]) => [html('dt', {}, name), html('dd', {}, value)]))
  list('streamr', [
    ['Network', streamr.joined ? NETWORKS[streamr.network] : 'Not joined'],
    ['Peers in the stream', whole(streamr.neighbours)],
    ['Websockets', whole(streamr.connections - streamr.webrtcConnections)],
    ['WebRTC links', whole(streamr.webrtcConnections)],
    ['Last message', status.lastMessage ? ago(status, status.lastMessage) : 'none yet'],
  ])
  list('queue', [
    ['Fan-outs waiting', whole(store?.pending)],
    ['Longest wait', duration(store?.age)],
    ['Pushes under way', whole(status.pushesUnderWay)],
    ['Retries owed', whole(store?.retries)],
    ['Relays on this Redis', whole(store?.relays)],
  ])
  const refusals = messageCounts(status.history.sum).refusals.sort((a, b) => b[1] - a[1])
  const rest = refusals.length > MOST_REFUSALS ? refusals.splice(MOST_REFUSALS - 1) : []
  if (rest.length) refusals.push(['others', sum(rest.map(([, count]) => count))])
  const none = [[`None in ${status.history.minutes} minutes`, '']]
  list('refusals', refusals.length ? refusals.map(([reason, count]) => [reason, whole(count)]) : none)
  const facts = [`Version ${status.version}`, `Started ${ago(status, status.started)}`, `Relay ${status.relayAddress}`, `Stream ${status.stream}`]
  // Only on a change, so that the address can be selected and copied.
  facts.forEach((fact, index) => {
    const span = $('identity').children[index] ?? $('identity').appendChild(html('span'))
    if (span.textContent !== fact) span.textContent = fact
  })
}

const cells = Array.from({ length: 256 }, () => html('i'))

function buildMap() {
  const digits = Array.from({ length: 16 }, (_, digit) => digit)
  const label = (text) => html('small', {}, text)
  const rows = digits.flatMap((row) => [label(`${hex(row)}·`), ...cells.slice(row * 16, row * 16 + 16)])
  $('map').append(label(''), ...digits.map((column) => label(hex(column))), ...rows)
  const explain = ({ target } = {}) => {
    $('cell').textContent = target?.title || 'A device hides among the others under its tag. Where they are few, a wake points at it.'
  }
  $('map').onpointerover = explain
  $('map').onpointerleave = ({ pointerType }) => pointerType === 'mouse' && explain()
  explain()
}

function showMap({ store }) {
  const counts = store?.byTag ?? cells.map(() => null)
  const isThin = (count) => count > 0 && count < store.thinBelow
  const crowds = counts.filter((count) => count && !isThin(count))
  const [least, most] = [Math.min(...crowds), Math.max(...crowds)]
  counts.forEach((count, index) => {
    cells[index].className = count ? (isThin(count) ? 'thin' : '') : 'empty'
    cells[index].title = `Tag ${tagName(index)}: ${count == null ? 'unknown' : counted(count, 'device')}`
    // Logarithmic, since one popular channel can outnumber all the rest.
    const share = most > least ? Math.log(count / least) / Math.log(most / least) : 1
    cells[index].style.setProperty('--share', `${Math.round(100 * Math.max(share, 0))}%`)
  })
  const thin = counts.flatMap((count, index) => (isThin(count) ? [tagName(index)] : []))
  $('registrations').textContent = whole(store?.registrations)
  $('crowd-note').textContent = store ? `registered, and ${counted(thin.length, 'thin tag')}` : 'Redis is away'
  $('thin-label').textContent = store ? `thin: under ${store.thinBelow}` : 'thin'
  $('scale').replaceChildren(...(most > least ? [whole(least), html('i'), whole(most)] : []))
  $('map').setAttribute('aria-label', `Devices under each of 256 tags. Thin: ${thin.join(', ') || 'none'}.`)
}

let minutes = 5
let latest, timer, asking

function open(view) {
  for (const id of ['off', 'login', 'board']) $(id).hidden = id !== view
  $('controls').hidden = $('state').hidden = view !== 'board'
}

function stop() {
  clearTimeout(timer)
  asking?.abort()
}

function lock(message = '') {
  stop()
  latest = undefined
  sessionStorage.removeItem('token')
  document.title = 'pombo-push'
  $('refused').textContent = message
  open('login')
  $('token').focus()
}

async function ask(signal) {
  // A header carries bytes, and the relay compares UTF-8.
  const token = String.fromCharCode(...new TextEncoder().encode(sessionStorage.getItem('token')))
  try {
    const reply = await fetch(`admin/status?minutes=${minutes}`, {
      headers: { Authorization: `Bearer ${token}` },
      signal: AbortSignal.any([signal, AbortSignal.timeout(TIMEOUT_MS)]),
    })
    return { code: reply.status, status: reply.ok && (await reply.json()) }
  } catch {
    return {}
  }
}

async function poll() {
  stop()
  const { signal } = (asking = new AbortController())
  const { code, status } = await ask(signal)
  if (signal.aborted) return
  if (code === 401) return lock("That is not the relay's token.")
  if (code === 404) return open('off')
  if (!status && !latest) return lock('The relay does not answer.')
  timer = setTimeout(poll, POLL_MS)
  $('board').classList.toggle('stale', !status)
  if (!status) {
    const since = new Date(latest.time * 1000).toLocaleTimeString()
    return showState('bad', 'No answer', [['The relay does not answer.', `These figures are from ${since}.`]])
  }
  latest = status
  open('board')
  for (const button of $('spans').children) button.setAttribute('aria-pressed', +button.dataset.minutes === minutes)
  for (const show of [showHealth, showCharts, showServices, showLists, showMap]) show(status)
}

$('login').onsubmit = (event) => {
  event.preventDefault()
  sessionStorage.setItem('token', $('token').value.trim())
  $('token').value = ''
  poll()
}
$('lock').onclick = () => lock()
for (const button of $('spans').children) {
  button.onclick = () => {
    minutes = +button.dataset.minutes
    poll()
  }
}
window.onresize = () => latest && showCharts(latest)

buildMap()
if (document.documentElement.dataset.admin === 'off') open('off')
else if (sessionStorage.getItem('token')) poll()
else lock()
