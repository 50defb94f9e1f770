// The network does not follow a user's fake timers, so the real ones are imported.
import { clearTimeout, setImmediate, setTimeout } from 'node:timers'

interface Turn {
  readonly expiries: Set<() => void>
  timer?: NodeJS.Timeout
}

/**
 * Times calls to a store, with one timer for each event-loop turn. It starts once the turn's calls have
 * left, and replies that have arrived are read before it fires, so a busy process is not taken for an outage.
 */
export class Deadlines {
  readonly #timeoutMs: number
  #turn: Turn | undefined

  constructor (timeoutMs: number) {
    this.#timeoutMs = timeoutMs
  }

  /** Gives a function that cancels `expire`, and tells whether that was in time. */
  start (expire: () => void): () => boolean {
    const turn = this.#turn ??= this.#newTurn()
    turn.expiries.add(expire)
    return () => {
      const inTime = turn.expiries.delete(expire)
      if (turn.expiries.size === 0) clearTimeout(turn.timer)
      return inTime
    }
  }

  #newTurn (): Turn {
    const turn: Turn = { expiries: new Set() }
    const expireAll = (): void => {
      for (const expire of turn.expiries) expire()
      turn.expiries.clear()
    }
    setImmediate(() => {
      this.#turn = undefined
      if (turn.expiries.size > 0) turn.timer = setTimeout(() => setImmediate(expireAll), this.#timeoutMs)
    })
    return turn
  }
}
