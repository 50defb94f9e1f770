// A simulator that never reaches a feature says nothing about it. So each run counts what took effect.

const ALGORITHMS = [
  'fixed-window', 'sliding-window', 'sliding-log', 'sliding-counter', 'token-bucket', 'leaky-bucket', 'concurrency', 'calendar-window'
]
const REASONS = ['limit', 'cost', 'queue-full', 'queue-timeout', 'queue-evicted', 'blocked', 'store-unavailable', 'closed']
const STEERING = ['override', 'clearOverride', 'reset', 'resetAll', 'refund', 'charge', 'pause', 'block']
/** The log does not show these, so the simulated network, the stores and the checks note them. */
const NOTED = [
  'stalled call', 'late reply', 'lost reply', 'repeated call', 'error reply', 'straggler', 'wait for a lock', 'announcement',
  'sql transaction with several clients', 'exact count', 'exact count after a fault', 'admitted by a learnt share', 'lockout outlasted its outage'
]

const anyAttempt = test => history => history.attempts.some(attempt => test(attempt, history))
const anyEntry = (type, test = () => true) => history => history.all(type).some(test)
const waited = ({ queued, admitted }) => queued && admitted
const each = (names, entryOf) => Object.fromEntries(names.map(entryOf))
const struckWaiter = step => anyAttempt((attempt, { timing }) =>
  attempt.queued && timing.all(step).some(({ at, process }) => process === attempt.process && attempt.from <= at && at <= attempt.to))

const SIGNS = {
  ...each(['memory', 'redis', 'cluster', 'backend', 'sql'], store =>
    [`${store} had a waiter`, anyAttempt((attempt, { script }) => script.store === store && waited(attempt))]),
  ...each(ALGORITHMS, name =>
    [`waited for ${name}`, anyAttempt(attempt => waited(attempt) && attempt.budgets.some(({ policy }) => policy.algorithm === name))]),
  ...each(REASONS, name => [`refused with ${name}`, anyEntry('refused', ({ reason }) => reason === name)]),
  ...each(STEERING, name => [`${name}() on a key in use`, ({ budgets }) =>
    budgets.some(budget => budget.callsOf(name).some(call => call.hasReturned && budget.attempts.some(({ from }) => from < call.from)))]),
  ...each(['freeze', 'clock step', 'death'], step => [`${step} with waiters`, struckWaiter(step)]),
  'HEAD waited for an inline policy': anyAttempt(attempt =>
    waited(attempt) && attempt.request.via === 'HEAD' && attempt.budgets.some(({ policy }) => policy.isInline)),
  'waited for several policies': anyAttempt(attempt => waited(attempt) && attempt.budgets.length > 1),
  'waited at a later hook': anyAttempt(attempt => waited(attempt) && attempt.began.type === 'admitted'),
  'waiter left': anyAttempt(({ queued, admitted, request }) => queued && request.left && !admitted),
  'handler outlived its client': anyAttempt(({ request }) => request.left?.order < request.finished?.order),
  'handler failed': anyEntry('answered', ({ status }) => status === 500),
  'retry admitted': anyAttempt(({ id, admitted }) => admitted && id.endsWith("'")),
  'fair queue held two tenants': ({ budgets }) => budgets.some(({ policy, attempts }) =>
    policy.queue?.fair && new Set(attempts.filter(waited).map(({ request }) => request.tenant)).size > 1),
  'two processes waited for one key': ({ budgets }) =>
    budgets.some(({ attempts }) => new Set(attempts.filter(waited).map(({ process }) => process)).size > 1),
  'adaptive limit changed': anyEntry('event adapted'),
  'drainTime served a waiter': anyAttempt((attempt, history) =>
    history.script.drainTime && waited(attempt) && history.endOf(attempt.process)?.at < attempt.to),
  ...each(['byAddress', 'limitsInCall', 'ownStore', 'zonePerClient'], feature =>
    [`refused with ${feature}`, anyAttempt(({ refused, policies }) => policies.some(policy => policy[feature] && policy.name === refused?.policy))]),
  ...each(['dry-run', 'off'], mode => [`mode ${mode}`, ({ script, attempts }) => script.mode === mode && attempts.length > 0]),
  'lockout earned': anyEntry('event blocked', ({ contextId }) => contextId),
  settled: anyEntry('settled'),
  'dry run refused': anyEntry('event rejected', ({ dryRun }) => dryRun),
  'key evicted': anyEntry('event evicted', ({ from }) => from === 'store'),
  'admitted by the fallback': anyEntry('admitted', ({ degraded }) => degraded.length > 0),
  'outage ended': anyEntry('event storeUp'),
  'data loss after a charge': anyAttempt(({ admitted }, { timing }) => timing.all('data loss').some(({ at }) => admitted?.at < at))
}

export function noteWhatWasReached (history) {
  for (const [name, isShownBy] of Object.entries(SIGNS)) if (isShownBy(history)) history.reached(name)
}

export const neverReached = reached => [...Object.keys(SIGNS), ...NOTED].filter(name => !reached.has(name))
