const PASSING_LINE = /^\s*(ok \d|\d+\.\.\d+|# Subtest|TAP version|$)/
const SLOWEST_SHOWN = 25

const total = (results, field) => results.reduce((sum, result) => sum + result[field], 0)

/** A dot for a file that passes in silence, and else what went wrong. */
export function printFile ({ file, failed, status, seconds, output, errorOutput }) {
  if (failed > 0) {
    const failures = output.split('\n').filter(line => !PASSING_LINE.test(line)).join('\n')
    console.log(`\n\nFAIL ${file} (${status === null ? 'killed' : `status ${status}`} after ${seconds.toFixed(0)} s)\n${failures}\n${errorOutput}`)
  } else if (errorOutput !== '') {
    console.log(`\n\n${file} passed, but printed:\n${errorOutput}`)
  } else {
    process.stdout.write('.')
  }
}

export function printSlowest (results) {
  const line = ({ seconds, cpuSeconds, file }) => `${seconds.toFixed(1).padStart(7)} ${cpuSeconds.toFixed(1).padStart(7)}  ${file}`
  const slowest = results.toSorted((one, other) => other.seconds - one.seconds).slice(0, SLOWEST_SHOWN)
  const all = { seconds: total(results, 'seconds'), cpuSeconds: total(results, 'cpuSeconds'), file: `all ${results.length} files` }
  console.log(['\n\nSeconds     CPU', ...[...slowest, all].map(line)].join('\n'))
}

export function printTotals (results) {
  console.log()
  for (const { file, failed } of results) if (failed > 0) console.log(`FAIL ${file}`)
  if (total(results, 'skipped') > 0) console.log(`${total(results, 'skipped')} skipped`)
  console.log(`${total(results, 'passed')} passed, ${total(results, 'failed')} failed`)
}
