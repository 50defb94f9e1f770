/** A place in a `WaitingList`. */
export interface Position<Member> {
  readonly member: Member
  readonly cost: number
  readonly priority: number
  ahead: Position<Member> | undefined
  behind: Position<Member> | undefined
  isListed: boolean
}

/** Members in the order in which they are served: by priority, and among equals the oldest or the newest first. */
export class WaitingList<Member> {
  /** The total cost that waits. */
  cost = 0
  head: Position<Member> | undefined
  tail: Position<Member> | undefined
  readonly #newestFirst: boolean
  /** The last position of each priority, the highest first, so that a newcomer finds its place without a walk. */
  readonly #lasts: Array<Position<Member>> = []

  constructor (newestFirst: boolean) {
    this.#newestFirst = newestFirst
  }

  /** Whether a member of one priority is served before a newcomer of another. */
  precedes (priority: number, newcomer: number): boolean {
    return this.#newestFirst ? priority > newcomer : priority >= newcomer
  }

  add (member: Member, cost: number, priority: number): Position<Member> {
    const level = this.#levelOf(priority)
    const isNewLevel = this.#lasts[level]?.priority !== priority
    const ahead = this.#lasts[isNewLevel || this.#newestFirst ? level - 1 : level]
    const behind = ahead === undefined ? this.head : ahead.behind
    const position = { member, cost, priority, ahead, behind, isListed: true }
    this.#link(ahead, position)
    this.#link(position, behind)
    if (isNewLevel) this.#lasts.splice(level, 0, position)
    else if (!this.#newestFirst) this.#lasts[level] = position
    this.cost += cost
    return position
  }

  remove (position: Position<Member>): void {
    const { ahead, behind, priority } = position
    if (behind?.priority !== priority) {
      if (ahead?.priority === priority) this.#lasts[this.#levelOf(priority)] = ahead
      else this.#lasts.splice(this.#levelOf(priority), 1)
    }
    this.#link(ahead, behind)
    position.isListed = false
    this.cost -= position.cost
  }

  first (count: number): Array<Position<Member>> {
    const first = []
    for (let next = this.head; next !== undefined && first.length < count; next = next.behind) first.push(next)
    return first
  }

  /** The cost of the first members that must go to free `amount`. */
  costToFree (amount: number): number {
    let freed = 0
    for (let next = this.head; next !== undefined && freed < amount; next = next.behind) freed += next.cost
    return freed
  }

  /** Whether a newcomer can free `amount` by pushing out those whom it would be served before. */
  canFree (amount: number, priority: number): boolean {
    for (let position = this.tail; amount > 0; position = position.ahead) {
      if (position === undefined || this.precedes(position.priority, priority)) return false
      amount -= position.cost
    }
    return true
  }

  #link (ahead: Position<Member> | undefined, behind: Position<Member> | undefined): void {
    if (ahead === undefined) this.head = behind
    else ahead.behind = behind
    if (behind === undefined) this.tail = ahead
    else behind.ahead = ahead
  }

  /** The first level whose priority is no higher. */
  #levelOf (priority: number): number {
    let [low, high] = [0, this.#lasts.length]
    while (low < high) {
      const middle = (low + high) >> 1
      if (this.#lasts[middle].priority > priority) low = middle + 1
      else high = middle
    }
    return low
  }
}
