// What the store knows of clients: one key across all policies, or the heaviest keys of one.
import { isIP } from 'node:net'
import type { KeyReport, KeyStanding, Scan } from '../../types/dashboard.ts'
import type { Limiter, Override, PolicyInfo } from '../../types/limiter.ts'
import { LimiterError } from '../errors.ts'

export type AnyLimiter = Limiter<unknown, string>

const KEYS_LISTED = 20

/** Whether a key is in the form that `list` gives for a long, unusual or empty one. See docs/format.md. */
export const isHashed = (key: string): boolean => /^~[\w-]{43}$|^~ip:/.test(key)

/** `undefined` without `overrides: true`. */
export async function overridesOf (limiter: AnyLimiter): Promise<Override[] | undefined> {
  try {
    return await limiter.overrides()
  } catch (error) {
    if (!(error instanceof LimiterError && error.code === 'FST_LIMITER_OVERRIDES_OFF')) throw error
  }
}

export async function lookUp (limiter: AnyLimiter, key: string): Promise<KeyReport> {
  const overrides = await overridesOf(limiter) ?? []
  const overrideByName = new Map(overrides.map(override => [JSON.stringify([override.policy, override.key]), override]))
  async function standingOf (info: PolicyInfo, key: string): Promise<KeyStanding> {
    const figures = await figuresOf(limiter, info, key)
    const override = overrideByName.get(JSON.stringify([info.name, figures.key]))
    return { policy: info.name, mode: override?.values.mode ?? info.mode, ...figures, override }
  }
  const ask = (key: string) => Promise.all(limiter.policies().map(info =>
    standingOf(info, key).catch((error: Error) => ({ policy: info.name, message: error.message }))))

  // Where a keyGenerator gave nothing, the address counts under a name of its own.
  const [asTyped, asAddress] = await Promise.all([ask(key), isIP(key) ? ask(`~ip:${key}`) : []])
  const inUse = asAddress.filter(each => 'used' in each && (each.used > 0 || each.blockedMs > 0 || each.override))
  return {
    policies: [...asTyped, ...inUse].filter(each => 'used' in each),
    failed: asTyped.filter(each => 'message' in each)
  }
}

async function figuresOf (
  limiter: AnyLimiter, { name, limits: { cost: _, ...limits } }: PolicyInfo, key: string
): Promise<Omit<KeyStanding, 'policy' | 'mode'>> {
  const hashed = isHashed(key)
  // `usage` would call the policy's functions without a request, and what they gave would be a guess.
  if (hashed || Object.values(limits).includes('per-request')) {
    const [listed] = await limiter.list(name, { key })
    return { key, hashed, used: listed?.used ?? 0, resetMs: listed?.resetMs ?? 0, blockedMs: listed?.blockedMs ?? 0 }
  }
  const [{ key: counted, max, used, resetMs, blockedMs, reason, retryAfterMs, degraded }] =
    await limiter.usage(name, key)
  const limit = max === Infinity ? { exempt: true } : { max }
  return { key: counted, hashed, ...limit, used, resetMs, blockedMs, reason, retryAfterMs, degraded }
}

/** A scan reads every key of a policy, so callers that come during one share it. */
export function scanner (limiter: AnyLimiter): (policy: string) => Promise<Scan> {
  const running = new Map<string, Promise<Scan>>()
  const scan = async (policy: string): Promise<Scan> => ({
    heaviest: await limiter.list(policy, { limit: KEYS_LISTED }),
    lockedOut: await limiter.list(policy, { limit: KEYS_LISTED, blocked: true })
  })
  return policy => {
    if (!running.has(policy)) running.set(policy, scan(policy).finally(() => running.delete(policy)))
    return running.get(policy)!
  }
}
