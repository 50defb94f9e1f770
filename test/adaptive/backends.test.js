// Generated backends. `npm run bench -- protection-simulated` plays many more seeds.
import tap from 'tap'
import { judge, KEEPS_UP, OVERLOADED } from './backends.js'

const SEEDS = 6

/** Each kind gets seeds of its own, and so other pools. */
const play = kinds => Object.keys(kinds).flatMap((kind, index) =>
  Array.from({ length: SEEDS }, (_, count) => 1000 + index * SEEDS + count).map(seed => ({ kind, seed, ...judge(kind, seed) })))

tap.test('it does no harm to a backend that keeps up', async t => {
  t.strictSame(play(KEEPS_UP).filter(({ harms }) => harms), [])
})

tap.test('it protects in four overloads of five, and seldom does harm', async t => {
  const results = play(OVERLOADED)
  const [harmed, unprotected] = [results.filter(({ harms }) => harms), results.filter(({ protects }) => !protects)]
  t.ok(harmed.length <= Math.ceil(0.02 * results.length), 'harm', { harmed })
  t.ok(unprotected.length <= 0.2 * results.length, 'protection', { unprotected })
})
