import { keyOf } from '../script.js'

/** The database behind `createStore` and the SQL store. Each method is one transaction. */
export class Table {
  #rows = new Map()
  /** Each change of a client's row, with what that was before. */
  #undoLog = []
  #now
  #clients

  constructor ({ storeTime, script }) {
    this.#now = storeTime
    this.#clients = new Set(script.requests.flatMap(request => request.policies.map(policy => `{${keyOf(policy, request)}}`)))
  }

  /** Whether a client's row is among these, as opposed to a probe's or the overrides'. */
  hasClientIn (keys) {
    return keys.some(key => this.#clients.has(/{.*}/.exec(key)?.[0]))
  }

  read (keys) {
    const now = this.#now()
    return [keys.map(key => this.#rows.get(key)?.expiresAt >= now ? this.#rows.get(key).value : null), now]
  }

  update (keys, change) {
    for (const { key, value, expiresAt } of change(...this.read(keys))) {
      if (this.hasClientIn([key])) this.#undoLog.push([key, this.#rows.get(key)])
      if (value === null) this.#rows.delete(key)
      else this.#rows.set(key, { value, expiresAt })
    }
  }

  keys (prefix) {
    return [...this.#rows.keys()].filter(key => key.startsWith(prefix))
  }

  keysAfter (last, limit) {
    return [...this.#rows.keys()].filter(key => key > last).sort().slice(0, limit)
  }

  deleteExpired (limit) {
    const expired = [...this.#rows].filter(([, { expiresAt }]) => expiresAt < this.#now()).slice(0, limit)
    for (const [key] of expired) this.#rows.delete(key)
    return expired.length
  }

  /** All of it, or only the last `writes`, as in a failover to a replica that lags. */
  loseData (writes) {
    if (writes === undefined) return this.#rows.clear()
    for (const [key, row] of this.#undoLog.splice(-writes).reverse()) {
      if (row === undefined) this.#rows.delete(key)
      else this.#rows.set(key, row)
    }
  }
}
