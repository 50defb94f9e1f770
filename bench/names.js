export const OURS = 'fastify-limiter'
export const COMPAT = 'fastify-limiter/compat'
export const PEER = '@fastify/rate-limit'
export const FLEXIBLE = 'rate-limiter-flexible'
/** These two count nothing. The CPU that a limiter adds is taken above them. */
export const HEADERS_ONLY = 'headers only'
export const REFUSAL_ONLY = '429 only'

export const PEERS = [PEER, FLEXIBLE]
export const ALGORITHMS = ['fixed-window', 'sliding-window', 'sliding-log', 'sliding-counter', 'token-bucket', 'leaky-bucket', 'concurrency', 'calendar-window']

/** The name of one of our entrants when it runs the commit of --against. */
export const earlier = entrant => `${entrant} (earlier)`
