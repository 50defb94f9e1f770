// Draws docs/algorithms.svg: the same requests, put to each algorithm under fake time.
import { writeFileSync } from 'node:fs'
import { createLimiter } from 'fastify-limiter'
import { fakeTime } from '../test/helpers/fake-time.js'
import { COLOURS, picture, text } from './svg.js'

const [LEFT, WIDTH, ROW, SECONDS] = [150, 640, 58, 26]
const rate = { max: 5, timeWindow: '10 seconds' }
const HANDLER_MS = 3000

const policies = {
  'fixed-window': rate,
  'sliding-window': { ...rate, segments: 2 },
  'sliding-log': rate,
  'sliding-counter': rate,
  'token-bucket': rate,
  'leaky-bucket': rate,
  concurrency: { max: 5 }
}

/** One early request, a burst that straddles the tenth second, then one a second. */
const arrivals = [0, ...Array.from({ length: 14 }, (_, index) => 8400 + 250 * index), ...Array.from({ length: 11 }, (_, index) => 13_000 + 1000 * index)]

async function play (algorithm) {
  const time = fakeTime({ teardown () {} })
  const limiter = createLimiter({ policies: { only: { algorithm, ...policies[algorithm] } } })
  const outcomes = []
  for (const arrival of arrivals) {
    await time.advance(arrival - time.elapsed())
    limiter.acquire('only', 'key').then(({ allowed, release }) => {
      outcomes.push({ arrival, allowed, at: time.elapsed() })
      setTimeout(release, HANDLER_MS)
    })
  }
  await time.advance(SECONDS * 1000 - time.elapsed())
  time.restore()
  return outcomes
}

const x = milliseconds => (LEFT + milliseconds / 1000 / SECONDS * WIDTH).toFixed(1)
const mark = (at, y, colour) => `<rect x="${x(at)}" y="${y}" width="4" height="14" fill="${colour}"/>`
const bottom = 40 + ROW * Object.keys(policies).length
const shapes = [
  mark(0, 10, COLOURS.ours), text(LEFT + 10, 22, 'starts'),
  mark(3000, 10, COLOURS.refused), text(Number(x(3000)) + 10, 22, 'is refused'),
  `<path d="M${x(7000)} 24l16 -14" stroke="${COLOURS.other}"/>`, text(Number(x(7000)) + 22, 22, 'waits')
]
for (let second = 0; second < SECONDS; second += 5) {
  shapes.push(`<path d="M${x(second * 1000)} 36V${bottom}" stroke="#e1e4e8"/>`, text(x(second * 1000), bottom + 16, `${second} s`, 'text-anchor="middle"'))
}
for (const [index, algorithm] of Object.keys(policies).entries()) {
  const y = 44 + ROW * index
  shapes.push(text(LEFT - 16, y + 21, algorithm, 'text-anchor="end"'))
  for (const { arrival, allowed, at } of await play(algorithm)) {
    if (at > arrival) shapes.push(`<path d="M${x(arrival)} ${y + 32}L${x(at)} ${y + 14}" stroke="${COLOURS.other}"/>`)
    shapes.push(allowed ? mark(at, y, COLOURS.ours) : mark(at, y + 18, COLOURS.refused))
  }
}
const svg = picture(LEFT + WIDTH + 10, bottom + 28, 'What each algorithm admits of the same requests', shapes)
writeFileSync(new URL('../docs/algorithms.svg', import.meta.url), svg)
