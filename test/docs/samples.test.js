// Every code sample in the README and the manual is type-checked, and then run.
import { subscribe } from 'node:diagnostics_channel'
import { mkdirSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs'
import { basename, join } from 'node:path'
import { pathToFileURL } from 'node:url'
import Fastify from 'fastify'
import limiter from 'fastify-limiter'
import tap from 'tap'
import ts from 'typescript'
import { pages, ROOT } from '../helpers/pages.js'
import { startRedis } from '../helpers/redis-server.js'
import { mapBackend } from '../helpers/stores.js'
import { startPostgres } from '../sql/helpers/servers.js'

/** What the samples take for granted. */
const SURROUNDINGS = `
import type { FastifyInstance } from 'fastify'
import type { default as plugin, StoreBackend } from 'fastify-limiter'
declare module 'fastify' {
  interface FastifyRequest { user: { id: string, plan: 'free' | 'pro', weight: number } }
}
declare global {
  const app: FastifyInstance
  const limiter: typeof plugin
  const backend: StoreBackend
  function handler (): Promise<string>
  function work (): Promise<void>
  function passwordMatches (body: unknown): Promise<boolean>
  function complete (body: unknown): Promise<{ text: string, tokens: number }>
  function test (name: string, run: () => Promise<void>): void
}`
Object.assign(globalThis, { limiter, backend: mapBackend(), handler: async () => 'ok', work: async () => {}, test () {} })

// Inside the package, so that its name resolves.
mkdirSync(join(ROOT, '.tap'), { recursive: true })
const folder = mkdtempSync(join(ROOT, '.tap', 'samples-'))
const server = await startRedis()
const postgres = await startPostgres()
process.env.REDIS_URL = server.url
process.env.DATABASE_URL = `postgres://limiter@127.0.0.1:${postgres.port}/postgres`
tap.teardown(async () => {
  rmSync(folder, { recursive: true })
  await server.stop()
  await postgres.stop()
})

const samples = pages.flatMap(page => [...readFileSync(page, 'utf8').matchAll(/^```(ts|js)\n([^]*?)^```/gm)].map(([, language, code], index) => {
  const name = `${basename(page, '.md')}-${index + 1}`
  const source = join(folder, name + (language === 'ts' ? '.ts' : '.cjs'))
  writeFileSync(source, code.replace('port: 3000', "port: 0, host: '127.0.0.1'").replace("'limits.db'", JSON.stringify(join(folder, 'limits.db'))))
  const skip = code.includes('SqliteStore({ path') && !process.getBuiltinModule('node:sqlite') && 'this Node has no node:sqlite'
  // Declared policy names hold for a whole program, so such a sample is checked alone.
  return { name, source, skip, standsAlone: code.includes('interface PolicyNames') }
}))

const apps = []
subscribe('fastify.initialization', ({ fastify }) => apps.push(fastify))

/** The programs share nearly all their files. */
function hostThatParsesOnce (options) {
  const host = ts.createCompilerHost(options)
  const parsed = new Map()
  function getSourceFile (name, ...rest) {
    if (!parsed.has(name)) parsed.set(name, host.getSourceFile(name, ...rest))
    return parsed.get(name)
  }
  return { ...host, getSourceFile, jsDocParsingMode: ts.JSDocParsingMode.ParseForTypeErrors }
}

tap.test('the samples have no type errors', async t => {
  writeFileSync(join(folder, 'surroundings.d.ts'), SURROUNDINGS)
  const typed = samples.filter(({ source }) => source.endsWith('.ts'))
  const groups = [typed.filter(({ standsAlone }) => !standsAlone), ...typed.filter(({ standsAlone }) => standsAlone).map(sample => [sample])]
  const settings = {
    strict: true, experimentalDecorators: true, lib: ['es2023'], module: 'nodenext', moduleDetection: 'force', skipLibCheck: true, types: ['node']
  }
  const { options } = ts.convertCompilerOptionsFromJson(settings, ROOT)
  const host = hostThatParsesOnce(options)
  t.ok(typed.length > 10)
  for (const group of groups) {
    const program = ts.createProgram([join(folder, 'surroundings.d.ts'), ...group.map(({ source }) => source)], options, host)
    t.equal(ts.formatDiagnostics(ts.getPreEmitDiagnostics(program), host), '')
    program.emit()
  }
})

for (const { name, source, skip } of samples) {
  tap.test(`${name} runs, and its app starts`, { skip }, async t => {
    globalThis.app = Fastify()
    await t.resolves(import(pathToFileURL(source.replace(/\.ts$/, '.js'))))
    for (const app of apps.splice(0)) {
      await t.resolves(app.ready())
      // A sample may have called `listen` without waiting for it.
      if (source.endsWith('.cjs') && app !== globalThis.app && !app.server.listening) await new Promise(resolve => app.server.once('listening', resolve))
      await app.close()
    }
  })
}
