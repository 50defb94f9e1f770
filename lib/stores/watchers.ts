import { getOrInsert } from '../maps.ts'

/** The callbacks of those who wait for keys to change, by the key's name. */
export class Watchers<News = void> extends Map<string, Set<(news: News) => void>> {
  /** Gives a function that removes the callback. */
  add (name: string, callback: (news: News) => void): () => void {
    const callbacks = getOrInsert(this, name, () => new Set()).add(callback)
    return () => {
      if (callbacks.delete(callback) && callbacks.size === 0) this.delete(name)
    }
  }

  tell (name: string, news: News): void {
    for (const callback of [...this.get(name) ?? []]) callback(news)
  }
}
