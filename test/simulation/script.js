// Turns a scenario into the plain lists that the world plays and the checks read: policies, routes and timed actions.

export const WEIGHTS = [1, 1, 3]
export const isRate = ({ algorithm }) => algorithm !== 'concurrency' && algorithm !== 'leaky-bucket'

/** The requests that a crowd adds to a burst. Each of its clients sends two. */
const CROWD = 20

const pick = (list, index) => list[index % list.length]

export function scriptOf (scenario) {
  const latenciesMs = scenario.store === 'memory' ? [0] : scenario.latenciesMs
  const named = scenario.policies.map((policy, index) => ({ ...policy, name: `p${index}` }))
  const always = scenario.always === undefined ? [] : [pick(named, scenario.always)]
  const routes = scenario.routes.map((route, index) => routeOf(route, `/r${index}`, named, always))
  const script = { ...scenario, latenciesMs, named, always, routes, requests: [], calls: [], faults: [] }
  script.policies = [...named, ...routes.flatMap(route => route.inline ?? [])]

  let at = 0
  for (const [number, { afterMs, does }] of scenario.timeline.entries()) {
    at += afterMs
    if (does.step === 'burst') addBurst(script, does, at, number)
    else if ('policy' in does) addCall(script, does, at)
    else addFault(script, does, at)
  }
  return script
}

function routeOf ({ shape, named: indexes, inline: options, mixed }, url, named, always) {
  const inline = options && { ...options, name: shape === 'setRateLimit' ? `(scope) ${url}` : `GET ${url}`, isInline: true }
  const chosen = inline && !mixed ? [] : [...new Set(indexes.map(index => pick(named, index)))]
  const own = inline ? [...chosen, inline] : chosen
  return { shape, url, inline, own, policies: [...new Set([...always, ...own])] }
}

function addBurst (script, burst, at, number) {
  const route = pick(script.routes, burst.route)
  const fromCode = route.policies.filter(policy => !policy.isInline)
  const isHttp = burst.via.startsWith('GET') || fromCode.length === 0
  const count = burst.count + (burst.clients === 'a crowd' ? CROWD : 0)
  for (let nth = 0; nth < count; nth++) {
    script.requests.push({
      ...burst,
      id: String(script.requests.length),
      at: at + nth * burst.everyMs,
      process: (burst.process ?? nth) % script.latenciesMs.length,
      via: !isHttp ? burst.via : burst.via === 'GET and HEAD' && nth % 4 >= 2 ? 'HEAD' : 'GET',
      url: route.shape === 'root of a scope' && nth % 2 === 1 ? `${route.url}/` : route.url,
      policies: isHttp ? route.policies : fromCode,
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

export const keyOf = (policy, { client }) => policy.shared ? 'all' : client
export const isOnTable = ({ store }) => store === 'backend' || store === 'sql'
export const isHttp = ({ via }) => via === 'GET' || via === 'HEAD'

/** The policies that a request meets, in groups that are each all or nothing: one for each hook. */
export function stagesOf (request) {
  if (!isHttp(request)) return [request.policies]
  return [undefined, 'preHandler'].map(hook => request.policies.filter(policy => policy.hook === hook))
}
