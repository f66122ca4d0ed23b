// Elements and bar charts. Text goes into the page as text nodes only, and the page's policy forbids the rest.

const POINTS = 60
const HEIGHT = 138
const MARGIN = { top: 7, left: 42, bottom: 20 }

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value)
  node.append(...children)
  return node
}

export const html = (name, attributes = {}, ...children) => fill(document.createElement(name), attributes, children)
const svg = (name, attributes = {}, ...children) =>
  fill(document.createElementNS('http://www.w3.org/2000/svg', name), attributes, children)

// The top of the axis: a round number whose half is round too.
function ceiling(most) {
  const magnitude = 10 ** Math.floor(Math.log10(most))
  return magnitude * [1, 2, 4, 6, 8, 10].find((step) => step * magnitude >= most)
}

// Each bar is { parts: [[class, value], …], title }, stacked from the bottom. The last bar is at the right edge.
export function drawBars(container, { bars, minutes, least, format, label }) {
  const width = container.clientWidth
  const top = ceiling(Math.max(least, ...bars.map(({ parts }) => parts.reduce((sum, [, value]) => sum + value, 0))))
  const y = (value) => MARGIN.top + (1 - value / top) * (HEIGHT - MARGIN.top - MARGIN.bottom)
  const slot = Math.max(width - MARGIN.left, POINTS) / POINTS

  const grid = [0, top / 2, top].flatMap((value) => [
    svg('line', { x1: MARGIN.left, x2: width, y1: y(value), y2: y(value) }),
    svg('text', { x: MARGIN.left - 6, y: y(value) + 4, 'text-anchor': 'end' }, value ? format(value) : '0'),
  ])
  const columns = bars.map(({ parts, title }, index) => {
    const x = width - (bars.length - index) * slot
    let base = 0
    const pieces = parts
      .filter(([, value]) => value > 0)
      .map(([name, value]) => {
        // One failure among thousands still shows.
        const height = Math.max(y(0) - y(value), 1)
        base += height
        return svg('rect', { class: name, x: x + slot * 0.12, width: slot * 0.76, y: y(0) - base, height, rx: 0.8 })
      })
    const behind = svg('rect', { class: 'slot', x, width: slot, y: y(top), height: y(0) - y(top) })
    return svg('g', {}, svg('title', {}, title), behind, ...pieces)
  })
  const axis = [
    svg('text', { x: MARGIN.left, y: HEIGHT - 3 }, `${minutes} min ago`),
    svg('text', { x: width, y: HEIGHT - 3, 'text-anchor': 'end' }, 'now'),
  ]
  container.replaceChildren(svg('svg', { role: 'img', 'aria-label': label }, ...grid, ...columns, ...axis))
}
