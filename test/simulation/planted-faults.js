// Faults that the simulator must find. plant.js replaces `find` with `replace` in one file of build/lib.
// A text to find holds no quotes, line break or `undefined`, so that it does not depend on how the build prints it.
const fault = (name, file, find, replace) => ({ name, file, find, replace })

export const LUA = 'stores/redis/lua/sources.js'

export const PLANTED_FAULTS = [
  fault('an upward settle is not charged', 'limiter/grant.js', 'amount <= 0', 'amount > 0) return; if (true'),
  fault('a refund reaches the next fixed window', 'algorithms/fixed-window.js', 'spentAt >= usage.since', 'true'),
  fault("a bucket's refund repeats what the refill gave back", 'algorithms/token-bucket.js', 'spentAt < bucket.olderFrom', 'false'),
  fault("a bucket's older refund takes from newer charges", 'algorithms/token-bucket.js', 'spentAt >= bucket.newerFrom', 'true'),
  fault("a bucket's refund ignores the sync of its charge", 'stores/link/replica.js', 'bucket && run', 'false'),
  fault('two queues hold back a waiter for each other', 'limiter/queue/moves.js', 'arrival > this.#latestArrival', 'true'),
  fault("a sync's window overlaps the store's", 'algorithms/fixed-window.js', 'before === 0 && endedAt <= at', 'before === 0'),
  fault('a sync never brings its window', 'algorithms/fixed-window.js', 'endedAt <= at', 'false'),
  fault("Redis forgets a key's last window", LUA, 'and expiresAt + windowMs or', 'and expiresAt or'),
  fault('a refusal leaves no mark on Redis', LUA, 'entry.needsMark = true', 'entry.needsMark = false'),
  fault('a reset drops the marks on Redis', LUA, 'number <= answered then return', 'true then return'),
  fault('the replica learns a failed charge from a later answer', 'stores/link/shard.js', 'this.#ending && this.#hasFailed(call)', 'false'),
  fault('a call on a locked key waits for each sync', 'stores/link/link.js', '.length === claims.length', '.length < 0'),
  fault("a backend forgets a key's last window", 'stores/backend/operations.js', '2 * windowOf', 'windowOf'),
  fault("a sync prolongs the fallback's charges", 'algorithms/fixed-window.js', 'added === 0 || at >= usage.since', 'true'),
  fault('rollBack refunds nothing', 'stores/store.js', 'spent && !isForSlots(claim)', 'false'),
  fault('a second pause shortens the first', 'algorithms/lockout.js', 'Math.max(one.pausedUntil, other.pausedUntil)', 'other.pausedUntil'),
  fault('Redis runs a batch that is sent again', LUA, 'marked >= number and', 'false and'),
  fault('Redis keeps the charge of a call that failed', LUA, 'charged > 0 and {', 'false and {'),
  fault("Redis's shortcut forgets a sliding counter's last window", LUA, 'since, used, detail = follows and', 'detail = 0 since, used = follows and'),
  fault("Redis's shortcut drops the leases of others", LUA, 'id ~= writer and endsAt > now', 'false'),
  fault('a backend makes a repeated sync twice', 'stores/backend/operations.js', 'batch > sync.after', 'false'),
  fault('a backend makes a refund in doubt twice', 'stores/backend/operations.js', 'batch === refund.batch', 'false'),
  fault("the fallback's charges pass the limit", 'algorithms/fixed-window.js', 'fit(amount, rule.max - before)', 'amount'),
  fault('what a sync cut is refunded', 'stores/link/unsynced.js', 'Math.min(refund.amount, synced.cut)', '0'),
  fault('a settle in an outage does not overdraw', 'stores/link/unsynced.js', 'this.#overdraft += change.amount', 'null'),
  fault('a lockout ends with its outage', 'stores/link/replica.js', 'entries[index].lockout !== lockouts[index]', 'false'),
  fault('a repeated lockout is no longer', 'algorithms/lockout.js', 'locked ? 1 : factor', '1'),
  fault('the fleet is never counted', 'stores/link/fleet.js', 'Math.max(...readings)', '1'),
  fault('a busy store is taken for down', 'stores/link/shard.js', 'this.#host.probe(oldest.key, oldest)', 'new Promise(() => {})'),
  fault('a failed call keeps its slot while its process holds another', 'algorithms/concurrency.js', 'held + pending - cost', 'Infinity'),
  fault('slots that a failover brought back refuse a burst', 'algorithms/concurrency.js', 'owner.unconfirmed', 'pending - cost'),
  fault('a lease is not renewed', 'stores/owners.js', 'owner.leaseMs / RENEWALS_PER_LEASE', '1e9'),
  fault('a refusal is remembered past its Retry-After', 'stores/link/refusal-cache.js', 'Infinity : decision.waitMs', 'Infinity : Infinity'),
  fault('a waiter that left keeps what it was granted', 'limiter/queue/queues.js', 'rollBack(this.#host.store, decisions)', 'null'),
  fault('the lowest priority goes first', 'limiter/queue/order/order.js', 'other.priority - one.priority', 'one.priority - other.priority'),
  fault('a step of the clock ends an override', 'limiter/overrides/overrides.js', '+ ROUNDING_MS', '+ Infinity'),
  fault('an override scales nothing', 'limiter/rules.js', 'shareOf(value, scale)', 'value'),
  fault('a full memory store drops its newest keys', 'stores/memory/eviction.js', 'Math.round(this.#maxKeys / KEYS_PER_RECENT)', '0')
]
