import assert from 'node:assert/strict'
import fc from 'fast-check'
import tap from 'tap'
import { full } from '#lib/algorithms/token-bucket.js'
import { Details } from '#lib/stores/memory/columns.js'
import { holds, listOf } from '../helpers/property.js'

const figure = fc.double({ min: 0, max: 2 ** 53, noNaN: true })
const bucket = fc.record(Object.fromEntries(Object.keys(full(0, 0)).map(name => [name, figure])), { noNullPrototype: true })
const detail = fc.oneof(bucket, fc.constant(undefined), figure, fc.constant({ head: 0, pairs: [] }))

tap.test('each row keeps its own detail, while buckets and others come and go', t => holds(t, 50, {
  writes: listOf(fc.tuple(fc.nat(30), detail), 200)
}, ({ writes }) => {
  const [details, expected] = [new Details(), new Map()]
  for (const [row, written] of writes) {
    details.set(row, written)
    expected.set(row, written)
    for (const [row, kept] of expected) assert.deepEqual(details.get(row, full(0, 0)), kept)
  }
}))
