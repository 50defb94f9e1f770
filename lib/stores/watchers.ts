import { getOrInsert } from '../maps.ts'
import type { Cancel } from '../timer.ts'

/** The callbacks of those who wait for keys to change, by the key's name. */
export class Watchers<News = void> extends Map<string, Set<(news: News) => void>> {
  add (name: string, callback: (news: News) => void): Cancel {
    const callbacks = getOrInsert(this, name, () => new Set()).add(callback)
    return () => {
      if (callbacks.delete(callback) && callbacks.size === 0) this.delete(name)
    }
  }

  tell (name: string, news: News): void {
    for (const callback of [...this.get(name) ?? []]) callback(news)
  }
}
