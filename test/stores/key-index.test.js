import assert from 'node:assert/strict'
import fc from 'fast-check'
import tap from 'tap'
import { KeyIndex, NO_ROW } from '#lib/stores/memory/key-index.js'
import { holds } from '../helpers/property.js'

tap.test('the index holds what a Map holds, through growth and deletions', t => holds(t, 20, {
  toggles: fc.array(fc.nat(5000), { minLength: 8000, maxLength: 8000 }).map(numbers => numbers.map(number => number % 2 ? `key ${number}` : -number - 1))
}, async ({ toggles }) => {
  const rows = new Map()
  const index = new KeyIndex(toggles)
  for (const [row, key] of toggles.entries()) {
    if (rows.has(key)) index.delete(key, rows.get(key))
    else index.add(key, row)
    if (!rows.delete(key)) rows.set(key, row)
  }
  for (const key of toggles) assert.equal(index.get(key), rows.get(key) ?? NO_ROW)
}))
