// What listeners hear agrees with what happened.

export function * events ({ attempts, timing }) {
  for (const { id, admitted, began, budgets, from, to, request } of attempts.filter(({ admitted }) => admitted)) {
    for (const budget of budgets.filter(budget => !budget.limitsDuring(from, to).mayBeOff)) {
      const { name, queue, algorithm, onStoreError } = budget.policy
      const heard = request.entries.filter(({ type, policy, order }) => type === 'event allowed' && policy === name && order > began.order)
      const isUncounted = onStoreError === 'allow' && admitted.degraded.length > 0
      if (heard.length !== 1 && !isUncounted) yield `request ${id} was admitted by ${name} with ${heard.length} 'allowed' events`

      const longestMs = queue || algorithm === 'leaky-bucket' ? to - from + timing.clockStepsMs + 1 : 0
      const waitedMs = heard[0]?.waitedMs ?? 0
      const isStepped = timing.all('clock step').length > 0
      if (waitedMs < 0 || (waitedMs > longestMs && !isStepped)) yield `request ${id} is said to have waited ${waitedMs} ms for ${name}`
    }
  }
}

/** The figures of an admission are those of the limit in force, and include its own cost. */
export function * figures ({ budgets }) {
  for (const budget of budgets.filter(({ policy }) => !policy.adaptive && !policy.dryRun)) {
    for (const { id, cost, used, max, timeWindow, remaining, degraded } of budget.eventsOf('allowed')) {
      if (timeWindow !== budget.policy.timeWindow) yield `${budget.name}: request ${id} was told of a window of ${timeWindow} ms`
      const { from, to } = budget.attempts.find(attempt => attempt.id === id)
      const { lowest, highest, mayBeOff } = budget.limitsDuring(from, to)
      if (degraded || mayBeOff) continue
      if (!(lowest.max <= max && max <= highest.max)) yield `${budget.name}: request ${id} was admitted under a limit of ${max}`
      const addsUp = budget.policy.algorithm === 'leaky-bucket' || (used >= cost && remaining === Math.max(0, max - used))
      if (!addsUp) yield `${budget.name}: request ${id} of cost ${cost} was told that ${used} of ${max} are used, and ${remaining} remain`
    }
  }
}

/** `peek` says that a request of cost 1 would pass if, and only if, there is room for it. */
export function * peeks ({ budgets, script }) {
  for (const budget of budgets.filter(({ policy, calls }) => calls.length === 0 && !policy.adaptive && !policy.dryRun && !script.mode)) {
    const { max, queue, algorithm } = budget.policy
    for (const { at, used, blockedMs, retryAfterMs, reason } of algorithm === 'leaky-bucket' ? [] : budget.readings) {
      const expected = blockedMs > 0 ? 'blocked' : used >= max ? 'limit' : undefined
      if (reason !== expected && !queue) yield `${budget.name}: with ${used} of ${max} used at ${at} ms, peek gives the reason ${reason}`
      if ((retryAfterMs === 0) !== (reason === undefined)) yield `${budget.name}: at ${at} ms, peek gives ${retryAfterMs} ms and the reason ${reason}`
    }
  }
}

/** Listeners run in the async context of their own request, where its trace is. */
export function * contexts ({ log }) {
  for (const { type, id, contextId } of log) {
    const isOfRequest = type === 'event allowed' || type === 'event rejected'
    if (isOfRequest && id !== contextId) yield `the '${type}' of request ${id} ran in the context of ${contextId}`
  }
}
