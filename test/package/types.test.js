import tap from 'tap'
import { ENTRIES, installPacked, tool } from '../helpers/packed.js'

const { tarball, run, write } = await installPacked(tap, ['@opentelemetry/api'])

const augment = (name, field) => `declare module 'fastify-limiter' { interface ${name} { ${field}: true } }`

/** Sees what both kinds of module have added, in the types it imports and in the signatures that use them. */
const CONSUMER = `
  import Fastify from 'fastify'
  import limiter, { createLimiter, MemoryStore, type PeekResult, type PolicyStats } from 'fastify-limiter'
  import rateLimit, { type errorResponseBuilderContext, type RateLimitPluginOptions } from 'fastify-limiter/compat'
  ${ENTRIES.map((entry, index) => `import * as entry${index} from '${entry}'`).join('\n')}

  export const store = new MemoryStore()
  const app = Fastify().register(limiter, { max: 1, store })
  type Added = [{ commonJs: true, moreCommonJs: true }, { esModule: true, moreEsModule: true }]
  export const imported = (stats: PolicyStats, peeked: PeekResult): Added => [stats, peeked]
  export const returned = async (): Promise<Added> => [app.limiter.stats().api, await createLimiter({ policies: {} }).peek('api', 'key')]
  const theirs: RateLimitPluginOptions = { ban: 1, errorResponseBuilder: (_request, context: errorResponseBuilderContext) => context }
  export const moved = () => Fastify().register(rateLimit, theirs)
    .get('/', { preHandler: app.rateLimit(), config: { rateLimit: { onExceeded: request => request.log.info('refused') } } }, async () => 'ok')
  // @ts-expect-error
  export const wrong = () => app.register(limiter, { max: true })`

const SOURCES = {
  'common.cts': `${CONSUMER}
    ${augment('PolicyStats', 'commonJs')}`,
  'module.mts': `${CONSUMER}
    ${augment('PeekResult', 'esModule')}
    export * from 'fastify-limiter'
    import { store as requiredStore } from './common.cjs'
    await Fastify().register(import('fastify-limiter'), { store: requiredStore })
    console.log(requiredStore instanceof MemoryStore)`,
  'more.cts': `export {}; ${augment('PolicyStats', 'moreCommonJs')}`,
  'more.mts': `export {}; ${augment('PeekResult', 'moreEsModule')}`
}
for (const [name, text] of Object.entries(SOURCES)) write(name, text)

const compile = (...flags) => run(tool('tsc'), ['--strict', '--target', 'es2022', '--lib', 'es2023', '--types', 'node', ...flags, ...Object.keys(SOURCES)])

tap.test('under node16 the declarations are sound, and the compiled app runs', async t => {
  await compile('--module', 'node16')
  t.equal(await run(process.execPath, ['module.mjs']), 'true\n')
})

tap.test('the types also hold under nodenext and for a bundler', async t => {
  for (const module of ['nodenext', 'preserve']) await t.resolves(compile('--module', module, '--noEmit', '--skipLibCheck'), module)
})

tap.test('the types resolve for every kind of consumer', async t => {
  await t.resolves(run(tool('attw'), [tarball, '--profile', 'node16', '--no-definitely-typed']))
})
