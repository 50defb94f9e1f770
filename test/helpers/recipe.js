import { mkdirSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { pathToFileURL } from 'node:url'
import { transformSync } from 'esbuild'
import Fastify from 'fastify'
import limiter from 'fastify-limiter'
import { ROOT } from './pages.js'

/** Runs the first sample under a heading of the manual, word for word. Gives its exports, and the `app` that it got. */
export async function runRecipe (t, page, heading, surroundings = {}) {
  const text = readFileSync(join(ROOT, 'docs', page), 'utf8')
  const [, source] = /^```ts\n([^]*?)^```/m.exec(text.slice(text.indexOf(`# ${heading}\n`)))
  const { code } = transformSync(source, { loader: 'ts', tsconfigRaw: { compilerOptions: { experimentalDecorators: true } } })

  // Inside the package, so that its name resolves.
  mkdirSync(join(ROOT, '.tap'), { recursive: true })
  const folder = mkdtempSync(join(ROOT, '.tap', 'recipe-'))
  writeFileSync(join(folder, 'recipe.js'), code)
  const app = Fastify()
  t.teardown(async () => {
    await app.close()
    rmSync(folder, { recursive: true })
  })
  Object.assign(globalThis, { app, limiter, handler: async () => 'ok' }, surroundings)
  return { app, ...await import(pathToFileURL(join(folder, 'recipe.js'))) }
}
