// Reads the log into requests, their attempts, and the budgets that those were made on.
import { isHttp, keyOf, stagesOf } from '../script.js'
import { Budget } from './budget.js'
import { BUSY_TIMEOUTS, overlaps, Timing } from './timing.js'

export class History {
  /** Each has the first entry of each type that the log holds for it, such as `sent`, `left` and `answered`. */
  requests = new Map()
  /** An attempt is one request at one hook, from when it arrives there until it is admitted, is refused or leaves. */
  attempts = []
  #budgets = new Map()
  #byType = new Map()

  /** `reached` is told of each feature or fault that took effect. */
  constructor (script, log, reached) {
    this.script = script
    this.log = log
    this.reached = reached
    for (const [order, entry] of log.entries()) {
      entry.order = order
      this.all(entry.type).push(entry)
    }
    this.timing = new Timing(script, this.all('fault'))
    this.calls = this.all('called').map(({ number, at }) => {
      const { type, at: to = Infinity, code } = log.find(entry => entry.number === number && entry.type !== 'called') ?? {}
      return { ...script.calls[number], from: at, to, hasReturned: type === 'returned', code }
    })
    for (const entry of log) if (entry.id !== undefined) this.#file(entry)
    for (const request of this.requests.values()) this.#addAttempts(request)
    for (const call of this.calls) if (call.key !== undefined) this.budgetOf(call.policy, call.key)
  }

  get budgets () {
    return [...this.#budgets.values()]
  }

  all (type) {
    if (!this.#byType.has(type)) this.#byType.set(type, [])
    return this.#byType.get(type)
  }

  /** The entry with which a process began to close, or died. */
  endOf (process) {
    const closing = this.all('closing').find(entry => entry.process === process)
    return closing ?? this.deathOf(process)
  }

  deathOf (process) {
    return this.timing.all('death').find(death => death.process === process)
  }

  /** Whether the store surely hears of what a process did at `time`. It may not if that dies soon, or closes in an outage. */
  reachesStore (process, time) {
    const { timing, script } = this
    const heardBy = timing.heardBy(time)
    if (this.deathOf(process)?.at <= heardBy) return false
    const end = this.endOf(process)
    if (end === undefined || end.at > heardBy) return true
    const lastCallAt = Math.max(time, end.at) + BUSY_TIMEOUTS * script.timeout
    return !timing.faults.some(fault => fault.node !== undefined && overlaps(fault, end.at - timing.decisionMs, lastCallAt))
  }

  budgetNamed (name, key) {
    return this.budgetOf(this.script.policies.find(policy => policy.name === name), key)
  }

  budgetOf (policy, key) {
    const name = `${policy.name} of ${key}`
    if (!this.#budgets.has(name)) this.#budgets.set(name, new Budget(this, name, policy, key))
    return this.#budgets.get(name)
  }

  #file (entry) {
    const { id, type } = entry
    if (type === 'sent') this.requests.set(id, { ...this.script.requests[parseInt(id)], id, entries: [] })
    const request = this.requests.get(id)
    request.entries.push(entry)
    request[type] ??= entry
  }

  #addAttempts (request) {
    const { id, process, cost, entries, refused, left } = request
    let began = request.sent
    for (const [stage, policies] of stagesOf(request).entries()) {
      const admitted = entries.find(entry => entry.type === 'admitted' && entry.stage === stage)
      const ended = admitted ?? refused ?? left ?? this.deathOf(process) ?? { at: Infinity, order: Infinity }
      const enforced = policies.filter(({ dryRun }) => !dryRun)
      const queued = entries.find(({ type, policy }) => type === 'event queued' && enforced.some(({ name }) => name === policy))
      // A request whose client has left may still reach a later hook.
      const attempt = { id, request, process, policies, cost, began, ended, from: began.at, to: Math.max(began.at, ended.at), admitted, queued }
      attempt.refused = admitted ? undefined : refused
      // From code, `degraded` does not say which of several policies it is about.
      attempt.namesWhatWasDegraded = isHttp(request) || policies.length === 1
      attempt.budgets = enforced.map(policy => this.budgetOf(policy, keyOf(policy, request)))
      for (const policy of policies) this.budgetOf(policy, keyOf(policy, request)).attempts.push(attempt)
      if (policies.length > 0) this.attempts.push(attempt)
      if (admitted === undefined) return
      began = admitted
    }
  }
}
