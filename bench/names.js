export const OURS = 'fastify-limiter'
export const COMPAT = 'fastify-limiter/compat'
export const PEER = '@fastify/rate-limit'
export const FLEXIBLE = 'rate-limiter-flexible'
export const FLOOR = 'headers only'
export const REFUSAL_FLOOR = '429 only'

export const PEERS = [PEER, FLEXIBLE]
export const OTHER_ALGORITHMS = ['sliding-window', 'sliding-log', 'sliding-counter', 'token-bucket', 'leaky-bucket', 'concurrency', 'calendar-window']

/** The entrant that bears our own name is the fixed window. */
export const algorithmOf = entrant => entrant === OURS ? 'fixed-window' : entrant
