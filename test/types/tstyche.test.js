// Runs the *.tst.ts files, beside the other tests.
import { execFile } from 'node:child_process'
import { promisify } from 'node:util'
import tap from 'tap'
import { tool, WITHOUT_COVERAGE } from '../helpers/packed.js'
import { ROOT } from '../helpers/pages.js'

tap.test('the public types are as their tests expect', async t => {
  await t.resolves(promisify(execFile)(tool('tstyche'), { cwd: ROOT, env: { ...WITHOUT_COVERAGE, NO_COLOR: '1' } }))
})
