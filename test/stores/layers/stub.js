// A store for a layer to wrap. Each call is listed in `calls`, and waits there until the test answers it.
import { fixedWindow } from '#lib/algorithms/fixed-window.js'
import { createRule } from '#lib/algorithms/rule.js'
import { claimOn } from '#lib/stores/claim.js'
import { decisionOf } from '#lib/stores/decision.js'

export const WINDOW_MS = 60_000
const rule = createRule(fixedWindow, { max: 100, timeWindow: WINDOW_MS })
const policy = { name: 'api', algorithm: fixedWindow, onStoreError: 'fallback', keyEvicted () {} }

export const claimFor = (key, cost = 1) => claimOn(policy, key, rule, cost)
export const fits = (claim, used = claim.cost) => decisionOf(claim, 'fits', Date.now(), rule.max - used, used, 0, WINDOW_MS)
export const refusal = (claim, waitMs) => decisionOf(claim, 'refused', Date.now(), 0, rule.max, 0, waitMs, waitMs)

export function stubStore () {
  const calls = []
  const methods = ['acquire', 'peek', 'adjust', 'probe'].map(method => [
    method, (...details) => new Promise((resolve, reject) => calls.push({ method, details, resolve, reject }))
  ])
  return { ...Object.fromEntries(methods), calls, close () {} }
}
