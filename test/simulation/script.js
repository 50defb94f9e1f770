// Turns a scenario into the plain lists that the world plays and the checks read: policies, routes and timed actions.

export const WEIGHTS = [1, 1, 3]
export const isRate = ({ algorithm }) => algorithm !== 'concurrency' && algorithm !== 'leaky-bucket'

/** The requests that a crowd adds to a burst. Each of its clients sends two. */
const CROWD = 20

/** Start-up is over by then. */
const START_UP_MS = 1000
/** The processes know of each other this long after their first decisions. */
export const LEARNING_MS = 15_000
/** A process that has decided nothing for this long is not counted. */
export const IDLE_MS = 60_000

const pick = (list, index) => list[index % list.length]

export function scriptOf (scenario) {
  const latenciesMs = scenario.store === 'memory' ? [0] : scenario.latenciesMs
  const named = scenario.policies.map((policy, index) => policyOf(scenario, policy, `p${index}`))
  const always = scenario.always === undefined ? [] : [pick(named, scenario.always)]
  const routes = scenario.routes.map((route, index) => routeOf(scenario, route, `/r${index}`, named, always))
  const script = { ...scenario, ...warmUpOf(scenario), latenciesMs, named, always, routes, requests: [], calls: [], faults: [] }
  script.policies = [...named, ...routes.flatMap(route => route.inline ?? [])]
  script.hasOwnStore = script.policies.some(({ ownStore }) => ownStore)
  script.hourEndsAt = script.startMs + script.hourEndsInMs

  let at = 0
  for (const [number, { afterMs, does }] of scenario.timeline.entries()) {
    at += afterMs
    if (does.step === 'burst') addBurst(script, does, at, number)
    else if ('policy' in does) addCall(script, does, at)
    else addFault(script, does, at)
  }
  return script
}

/** `dryRun` says what is in force, and `ownDryRun` what the policy's options say. */
function policyOf ({ store, mode }, policy, name) {
  const { dryRun, ownStore, byAddress, shared, adaptive, queue } = policy
  return {
    ...policy,
    name,
    dryRun: dryRun || mode === 'dry-run',
    ownDryRun: dryRun,
    ownStore: ownStore && store !== 'memory',
    // The other three need a `keyGenerator`.
    byAddress: byAddress && !shared && !adaptive && !queue?.fair
  }
}

/** The decisions by which the processes learn of each other. The script's own time begins after them, at `startMs`. */
function warmUpOf ({ warmUp, store, latenciesMs }) {
  if (warmUp === undefined || store === 'memory') return { startMs: START_UP_MS, warmUps: [] }
  const learntInMs = LEARNING_MS + START_UP_MS
  const leadMs = warmUp === 'all' ? learntInMs : IDLE_MS + 2 * learntInMs
  const warmUps = latenciesMs.map((_, process) => ({ process, at: -leadMs }))
  if (warmUp !== 'all') warmUps.push({ process: 0, at: -learntInMs })
  return { startMs: START_UP_MS + leadMs, warmUps }
}

function routeOf (scenario, { shape, named: indexes, inline: options, mixed }, url, named, always) {
  const inline = options && { ...policyOf(scenario, options, shape === 'setRateLimit' ? `(scope) ${url}` : `GET ${url}`), isInline: true }
  const chosen = inline && !mixed ? [] : [...new Set(indexes.map(index => pick(named, index)))]
  const own = inline ? [...chosen, inline] : chosen
  return { shape, url, inline, own, policies: [...new Set([...always, ...own])] }
}

function addBurst (script, burst, at, number) {
  const route = pick(script.routes, burst.route)
  const fromCode = route.policies.filter(policy => !policy.isInline)
  const isHttp = burst.via.startsWith('GET') || fromCode.length === 0
  const count = burst.count + (burst.clients === 'a crowd' ? CROWD : 0)
  const asked = isHttp ? route.policies : fromCode
  const brokenPolicies = burst.breaksDryRuns && isHttp ? asked.filter(({ ownDryRun }) => ownDryRun) : []
  for (let nth = 0; nth < count; nth++) {
    script.requests.push({
      ...burst,
      id: String(script.requests.length),
      at: at + nth * burst.everyMs,
      process: (burst.process ?? nth) % script.latenciesMs.length,
      via: !isHttp ? burst.via : burst.via === 'GET and HEAD' && nth % 4 >= 2 ? 'HEAD' : 'GET',
      url: route.shape === 'root of a scope' && nth % 2 === 1 ? `${route.url}/` : route.url,
      policies: asked.filter(policy => !brokenPolicies.includes(policy)),
      brokenPolicies,
      client: clientOf(burst.clients, number, nth, script.faults.length),
      cost: burst.cost ?? 1,
      priority: burst.priority ?? 0,
      // A call that never waits has neither a priority nor a tenant.
      ...!isHttp && burst.via === 'tryAcquire' && { priority: 0, tenant: undefined }
    })
  }
}

function clientOf (clients, number, nth, faultsSoFar) {
  if (clients === 'a crowd') return `c${number}-${nth >> 1}`
  if (clients === 'two newcomers') return `n${number}-${nth % 2}`
  if (clients === 'new at each fault') return `f${faultsSoFar}`
  return clients === 'a and b' ? 'ab'[nth % 2] : clients
}

function addCall (script, call, at) {
  const policy = pick(script.named, call.policy)
  if (call.step === 'refund' && !isRate(policy)) return
  if (call.step === 'charge' && policy.algorithm === 'concurrency') return
  const key = call.forAllKeys || call.step === 'resetAll' ? undefined : keyOf(policy, call)
  // lib rounds up a duration with a fraction.
  const durationMs = call.durationMs && Math.ceil(call.durationMs)
  script.calls.push({ ...call, at, policy, key, askedMs: call.durationMs, durationMs, process: call.process % script.latenciesMs.length })
}

function addFault (script, fault, at) {
  const forMs = fault.forMs ?? Math.round((fault.timeouts ?? 0) * script.timeout)
  script.faults.push({ ...fault, at, forMs, process: fault.process && fault.process % script.latenciesMs.length })
}

export const keyOf = (policy, { client }) => policy.shared ? 'all' : policy.byAddress ? addressOf(client) : client

/** A different address for each client's name. */
export function addressOf (client) {
  const [, letter, number, nth] = /^(.)(\d*)-?(\d*)$/.exec(client)
  return `10.${letter.charCodeAt(0)}.${Number(number)}.${Number(nth)}`
}

/** With `zonePerClient`, the hours of client b begin at half past. */
export const timeZoneOf = (policy, key) => policy.zonePerClient && key === keyOf(policy, { client: 'b' }) ? 'Asia/Kolkata' : 'UTC'
export const isOnTable = ({ store }) => store === 'backend' || store === 'sql'
export const isHttp = ({ via }) => via === 'GET' || via === 'HEAD'

/** The policies that a request meets, in groups that are each all or nothing: one for each hook. */
export function stagesOf (request) {
  if (!isHttp(request)) return [request.policies]
  return [undefined, 'preHandler'].map(hook => request.policies.filter(policy => policy.hook === hook))
}
