// A reporter for tap: a dot for each file that passes, the failures of each that does not, and the totals.
import { Transform } from 'node:stream'

const FILE_RESULT = /^(not )?ok \d+ - (.*?)( # .*)?$/
const TEST_RESULT = /^ {4}(not )?ok \d+.*?( # (SKIP|TODO)\b.*)?$/
const PASSING_LINE = /^\s*(ok \d|\d+\.\.\d+|# Subtest|TAP version|$)/

export default class Reporter extends Transform {
  #text = ''
  #totals = { passed: 0, failed: 0, skipped: 0 }
  #failedFiles = []
  /** The output of the current file. */
  #lines = []
  /** After a failed file's result come its exit code and signal. */
  #showsDiagnostics = false

  constructor () {
    super({ decodeStrings: false })
    // At exit, so that they follow the coverage, which tap prints itself.
    process.once('exit', () => this.#printTotals())
  }

  _transform (chunk, _encoding, done) {
    const lines = (this.#text + chunk).split('\n')
    this.#text = lines.pop()
    for (const line of lines) this.#read(line)
    done()
  }

  #read (line) {
    const result = FILE_RESULT.exec(line)
    this.#showsDiagnostics &&= line.startsWith('  ')
    if (result !== null) this.#endFile(result[2], result[1] === undefined)
    else if (this.#showsDiagnostics) this.push(`${line}\n`)
    else this.#lines.push(line)
    if (line === '  ...') this.#showsDiagnostics = false
  }

  #endFile (name, passed) {
    const lines = this.#lines.splice(0)
    const failedBefore = this.#totals.failed
    for (const [, failed, skipped] of lines.map(line => TEST_RESULT.exec(line)).filter(Boolean)) {
      this.#totals[skipped ? 'skipped' : failed ? 'failed' : 'passed']++
    }
    if (passed) return this.push('.')
    // A file can crash, or time out, with no test that failed.
    if (this.#totals.failed === failedBefore) this.#totals.failed++
    this.#failedFiles.push(name)
    this.#showsDiagnostics = true
    this.push(`\n\nFAIL ${name}\n${lines.filter(line => !PASSING_LINE.test(line)).join('\n')}\n`)
  }

  #printTotals () {
    const { passed, failed, skipped } = this.#totals
    console.log(['', ...this.#failedFiles.map(name => `FAIL ${name}`), ...skipped > 0 ? [`${skipped} skipped`] : []].join('\n'))
    console.log(`${passed} passed, ${failed} failed`)
  }
}
