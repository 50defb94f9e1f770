// The manual names all that the code has, and its links lead somewhere.
import { existsSync, readFileSync } from 'node:fs'
import { basename, dirname, join } from 'node:path'
import tap from 'tap'
import { POLICY_FIELDS } from '#lib/options/policy-options.js'
import { httpSettings, sharedSettings } from '#lib/options/policy-schemas.js'
import { REPLACEMENTS } from '#lib/options/replaced-options.js'
import { pages, ROOT } from '../helpers/pages.js'

const read = path => readFileSync(join(ROOT, path), 'utf8')
const missingFrom = (page, texts) => texts.filter(text => !read(page).includes(text))

tap.test('every link leads to a file, and to a heading in it', async t => {
  const anchorsOf = path => [...readFileSync(path, 'utf8').matchAll(/^#+ (.*)/gm)]
    .map(([, heading]) => heading.toLowerCase().replace(/[^\w -]/g, '').replaceAll(' ', '-'))
  for (const page of pages) {
    const broken = [...readFileSync(page, 'utf8').matchAll(/\]\(([^)#:]*)(?:#([^)]*))?\)/g)].filter(([, file, anchor]) => {
      const target = file === '' ? page : join(dirname(page), file)
      return !existsSync(target) || (anchor !== undefined && !anchorsOf(target).includes(anchor))
    })
    t.same(broken.map(([link]) => link), [], basename(page))
  }
})

tap.test('the README lists every page', async t => {
  t.same(missingFrom('README.md', pages.slice(1).map(page => `(docs/${basename(page)})`)), [])
})

tap.test('every field of a policy is in the reference', async t => {
  const fields = [...POLICY_FIELDS, ...Object.keys({ ...sharedSettings, ...httpSettings })]
  t.same(missingFrom('docs/options.md', fields.map(field => `\`${field}\``)), [])
})

tap.test('every error code has an entry', async t => {
  const codes = [...read('lib/errors.ts').matchAll(/\| '([A-Z_]+)'/g)].map(([, code]) => `FST_LIMITER_${code}`)
  t.same([...read('docs/errors.md').matchAll(/^\| `(\w+)`/gm)].map(([, code]) => code).sort(), codes.sort())
})

tap.test('the migration guide shows the replacements that the errors show', async t => {
  const guide = read('docs/from-fastify-rate-limit.md').replaceAll('`', '')
  t.same(Object.entries(REPLACEMENTS).filter(([name, replacement]) => !guide.includes(`| ${name} | ${replacement} |`)), [])
})
