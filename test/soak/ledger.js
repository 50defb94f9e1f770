// The exact check of an outage. Each round spends from a new key of policies to which time gives nothing back, one call
// after another, so that it is known what each process last heard. Without Redis a process admits at most
//
//   ceil(fallbackShare × what was left when it last heard)
//
// and afterwards Redis counts every admission up to the limit, but for those that it had before it lost its data.
import { CLIENTS, LEDGER_MAX, LEDGERS, shareOf } from './policies.js'

/** Gives a line for each stretch without Redis in which one process's answers, in their order, admit too much. */
export function findOverdrafts (answers) {
  const lines = []
  let [left, admitted] = [LEDGER_MAX, 0]
  for (const { allowed, degraded, remaining } of answers) {
    if (!degraded) [left, admitted] = [remaining, 0]
    else if (allowed && ++admitted === shareOf(left) + 1) lines.push(`admitted more than its share of ${left} without Redis`)
  }
  return lines
}

export class Ledger {
  #key
  #apps
  /** Each has `app`, `policy`, and a call's result. */
  #answers = []
  /** How many of the answers came before Redis lost its data. */
  #lost = 0

  constructor (apps, round) {
    this.#apps = apps
    this.#key = `${CLIENTS[0]} ${round}`
  }

  get admittedWithoutRedis () {
    return this.#answers.filter(({ allowed, degraded }) => allowed && degraded).length
  }

  /** Each app in turn makes `calls` calls on each policy. */
  async spend (calls) {
    for (const app of this.#apps) {
      for (const answer of await app.ask('spend', this.#key, calls)) this.#answers.push({ ...answer, app })
    }
  }

  dataLost () {
    this.#lost = this.#answers.length
  }

  overdrafts () {
    return Object.keys(LEDGERS).flatMap(name => [...new Set(this.#answers.map(({ app }) => app))].flatMap(own =>
      findOverdrafts(this.#answers.filter(({ app, policy }) => app === own && policy === name)).map(line => `under ${name}, a process ${line}`)))
  }

  /** Empty once every charge has reached Redis. */
  async unpaid () {
    const counted = await this.#apps[0].ask('counted', this.#key)
    return Object.keys(LEDGERS).flatMap(name => {
      const admitted = this.#answers.slice(this.#lost).filter(({ policy, allowed }) => allowed && policy === name).length
      return counted[name] >= Math.min(admitted, LEDGER_MAX) ? [] : `Redis counts ${counted[name]} of the ${admitted} admitted under ${name}`
    })
  }
}
