import assert from 'node:assert/strict'
import type { AcquireResult, Limiter } from '../../types/limiter.ts'

/** Asserts the given fields of a result, and gives the result. */
export async function expectResult (
  call: Promise<AcquireResult>, expected: Partial<AcquireResult>
): Promise<AcquireResult> {
  const result = await call
  const actual = Object.fromEntries(Object.entries(result).filter(([field]) => field in expected))
  assert.deepEqual(actual, expected)
  return result
}

export async function expectRemaining (
  limiter: Limiter<unknown>, policy: string, key: string, expected: number
): Promise<void> {
  const { remaining } = await limiter.peek(policy, key)
  const found = `policy '${policy}' has ${remaining} left for ${JSON.stringify(key)}`
  assert.equal(remaining, expected, `${found}, but should have ${expected}`)
}

export function expectBetween (what: string, value: number | undefined, least: number, most: number): void {
  const isBetween = value !== undefined && value >= least && value <= most
  assert.ok(isBetween, `${what} is ${value}, but should be from ${least} to ${most}`)
}

export function expectAdmitted (results: readonly AcquireResult[], expected: number): void {
  const admitted = results.filter(({ allowed }) => allowed).length
  const found = `${admitted} of ${results.length} simultaneous calls were admitted`
  assert.equal(admitted, expected, `${found}, but exactly ${expected} fit`)
}
