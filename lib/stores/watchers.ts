/** Those who wait for keys to change, by the key's name. */
export class Watchers {
  readonly #byName = new Map<string, Set<() => void>>()

  get size (): number {
    return this.#byName.size
  }

  has (name: string): boolean {
    return this.#byName.has(name)
  }

  add (name: string, wake: () => void): void {
    this.#byName.set(name, (this.#byName.get(name) ?? new Set<() => void>()).add(wake))
  }

  delete (name: string, wake: () => void): void {
    const wakers = this.#byName.get(name)
    if (wakers?.delete(wake) && wakers.size === 0) this.#byName.delete(name)
  }

  wake (name: string): void {
    for (const wake of [...this.#byName.get(name) ?? []]) wake()
  }

  wakeAll (): void {
    for (const name of [...this.#byName.keys()]) this.wake(name)
  }
}
