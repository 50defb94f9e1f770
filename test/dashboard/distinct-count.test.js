import assert from 'node:assert/strict'
import fc from 'fast-check'
import tap from 'tap'
import { DistinctCount, PRECISION } from '#lib/dashboard/distinct-count.js'
import { between, holds } from '../helpers/property.js'

const keyShapes = fc.constantFrom(String, number => `10.${number >> 16}.${number >> 8 & 255}.${number & 255}`, number => `tenant-${number}`)
const sizes = fc.constantFrom([1000, 1], [30_000, 1], [300_000, 1], [1, 100_000], [300, 300])

tap.test('from a thousand pairs on, the estimate is within its precision, and a repeat adds nothing', t =>
  holds(t, 40, { keyOf: keyShapes, size: sizes, first: between(0, 1e6) }, ({ keyOf, size: [keys, numbers], first }) => {
    const count = new DistinctCount()
    for (let number = 0; number < numbers; number++) for (let key = first; key < first + keys; key++) count.add(keyOf(key), number)
    const { estimate } = count
    assert.ok(Math.abs(estimate / keys / numbers - 1) <= PRECISION, `${estimate}`)
    for (let key = first; key < first + keys; key++) count.add(keyOf(key), 0)
    assert.equal(count.estimate, estimate)
  }))
