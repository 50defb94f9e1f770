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

/** Listeners run in the async context of their own request, where its trace is. */
export function * contexts ({ log }) {
  for (const { type, id, contextId } of log) {
    const isOfRequest = type === 'event allowed' || type === 'event rejected'
    if (isOfRequest && id !== contextId) yield `the '${type}' of request ${id} ran in the context of ${contextId}`
  }
}
