// The table that `app.printRateLimits()` gives.
import type { Plan } from './planner.ts'
import type { RoutePolicy } from './route-policy.ts'
import type { SeenRoute } from './routes.ts'

const HEADINGS = ['ROUTE', 'POLICY', 'ALGORITHM', 'LIMIT', 'HOOK', 'NOTES']
const NOTED_FIELDS = ['adaptive', 'keyGenerator', 'allowList', 'countWhen', 'block', 'store']

/** `incomplete`: some routes were declared before the plugin loaded, and Fastify cannot list those. */
export function printRateLimits (routes: readonly SeenRoute[], notFound: Plan, incomplete: boolean): string {
  const rows = [
    HEADINGS,
    ...routes.flatMap(({ method, url, plan }) => rowsOf(`${method} ${url}`, plan)),
    ...rowsOf('(not found)', notFound)
  ]
  const widths = HEADINGS.map((_, column) => rows.reduce((most, row) => Math.max(most, row[column]?.length ?? 0), 0))
  const lines = rows.map(row => row.map((cell, column) => cell.padEnd(widths[column])).join('  ').trimEnd())
  if (incomplete) {
    lines.push('', 'Routes declared before the plugin loaded are limited but not listed. ' +
      "Write 'await app.register(limiter)' ahead of them.")
  }
  return `${lines.join('\n')}\n`
}

function rowsOf (route: string, plan: Plan): string[][] {
  if (plan.length === 0) return [[route, '(unlimited)']]
  return plan.map(({ policy, cost }) =>
    [route, policy.name, policy.algorithm.name, limitOf(policy), policy.hook, notesOf(policy, cost)])
}

const fixed = (value: unknown) => typeof value === 'function' ? '(function)' : String(value)

function limitOf ({ options: { max, timeWindow, period, refill } }: RoutePolicy): string {
  if (timeWindow === undefined) return `${fixed(max)} ${period === undefined ? 'at once' : `per ${period}`}`
  const window = typeof timeWindow === 'number' ? `${timeWindow} ms` : fixed(timeWindow)
  return `${fixed(max)}${refill === undefined ? '' : `, +${fixed(refill)}`} per ${window}`
}

function notesOf ({ options, mode }: RoutePolicy, cost = options.cost): string {
  return [
    cost !== undefined && `cost ${fixed(cost)}`,
    options.queue && `queue ${options.queue.max}`,
    options.queue?.fairBy && 'fairBy',
    ...NOTED_FIELDS.filter(field => options[field]),
    mode === 'dry-run' ? 'dryRun' : mode === 'off' && mode
  ].filter(Boolean).join(', ')
}
