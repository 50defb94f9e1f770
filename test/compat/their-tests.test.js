// The memory tests that @fastify/rate-limit ships, run as they are against our entry.
import { execFile } from 'node:child_process'
import { readdirSync, readFileSync } from 'node:fs'
import { join } from 'node:path'
import tap from 'tap'
import { ROOT } from '../helpers/pages.js'

const FOLDER = join(ROOT, 'node_modules/@fastify/rate-limit/test')
const PRELOAD = join(ROOT, 'test/compat/redirect.cjs')

/** The words of the migration page that explain each failure, with the tests by file and a part of their title. */
const EXPLAINED = {
  'A wrong value': [
    ['global', 'NaN to the timeWindow'], ['global', 'NaN to max'], ['global', 'wrong timewindow'], ['ip', 'invalid ipv6Subnet'], ['route', 'NaN']
  ],
  'The text of a start-up error': [['group', 'Invalid groupId'], ['route', 'bad rate-limit parameters']],
  'A window above 100 years': [['exponential', 'safe']],
  '`exponentialBackoff` in memory': [['create', 'and exponentialBackoff']]
}

function run (file) {
  const env = { ...process.env, NODE_TEST_CONTEXT: undefined }
  const command = ['--require', PRELOAD, '--test-reporter=tap', join(FOLDER, file)]
  return new Promise(resolve => execFile(process.execPath, command, { env }, (_error, report) => {
    const lines = [...report.matchAll(/^(not )?ok \d+ - (.*)$/gm)].filter(([line]) => !line.includes('# SKIP'))
    resolve(lines.map(([, not, title]) => ({ file, title, passed: not === undefined })))
  }))
}

/** Some of them sleep, and count on a machine that is not busy. */
async function runPatiently (file) {
  let results
  for (let tries = 0; tries < 3; tries++) {
    results = await run(file)
    if (results.every(result => result.passed || isExplained(result))) break
  }
  return results
}

const matches = ({ file, title }, [start, part]) => file.startsWith(start) && title.includes(part)
const expected = Object.values(EXPLAINED).flat()
const isExplained = result => expected.some(each => matches(result, each))

tap.setTimeout(180_000)
const files = readdirSync(FOLDER, { recursive: true }).filter(file => file.endsWith('.test.js') && !file.includes('redis'))
const results = []
for (const file of files) results.push(...await runPatiently(file))
const failed = results.filter(({ passed }) => !passed)

tap.test('93 of their 102 tests pass', async t => {
  t.equal(results.length, 102)
  t.equal(results.length - failed.length, 93)
})

tap.test('those that fail are those that the migration page explains', async t => {
  t.strictSame(failed.filter(result => !isExplained(result)), [])
  t.strictSame(expected.filter(each => failed.filter(result => matches(result, each)).length !== 1), [])
  const page = readFileSync(join(ROOT, 'docs/from-fastify-rate-limit.md'), 'utf8')
  t.strictSame(Object.keys(EXPLAINED).filter(words => !page.includes(words)), [])
})
