// V8's coverage of dist/ and build/, mapped back to the TypeScript sources.
import { readdirSync, readFileSync, rmSync } from 'node:fs'
import { dirname, resolve } from 'node:path'
import { Report } from 'c8'

const RAW_FOLDER = resolve('coverage/raw')
const LEAST_COVERED_SHOWN = 5

/** Gives the environment in which a process records its coverage. */
export function startCoverage () {
  rmSync('coverage', { recursive: true, force: true })
  return { NODE_V8_COVERAGE: RAW_FOLDER }
}

export async function reportCoverage () {
  const report = Report({
    include: ['dist/**', 'build/**'],
    reporter: ['html'],
    reportsDirectory: 'coverage',
    tempDirectory: RAW_FOLDER,
    omitRelative: true,
    mergeAsync: true
  })
  const coverage = await report.getCoverageMapFromAllCoverageFiles()
  coverage.filter(path => path.endsWith('.ts'))
  await report.run()
  rmSync(RAW_FOLDER, { recursive: true })

  const files = sourcesWithCode().map(path => ({ path, ...countsOf(coverage, path) }))
  const folders = [...new Set(files.map(({ path }) => dirname(path)))].sort()
  console.log(`${'Coverage'.padEnd(44)}   lines branches`)
  for (const folder of folders) printRow(folder === '.' ? 'index.ts' : `${folder}/`, files.filter(({ path }) => dirname(path) === folder))
  printRow('all', files)

  console.log('\nLeast covered; coverage/index.html shows each line')
  const byLines = files.toSorted((a, b) => percent([a], 'lines') - percent([b], 'lines'))
  for (const file of byLines.slice(0, LEAST_COVERED_SHOWN)) printRow(file.path, [file])
  console.log()
}

function sourcesWithCode () {
  const holdsOnlyTypes = path => /^(\/\/.*\n|\n)*export \{\};\n[^\n]*$/.test(readFileSync(`build/${path.replace(/\.ts$/, '.js')}`, 'utf8'))
  return ['index.ts', ...readdirSync('lib', { recursive: true }).map(path => `lib/${path}`)]
    .filter(path => path.endsWith('.ts') && !holdsOnlyTypes(path))
}

/** A file that nothing loaded counts as wholly uncovered. */
function countsOf (coverage, path) {
  if (coverage.files().includes(resolve(path))) return coverage.fileCoverageFor(resolve(path)).toSummary().data
  return { lines: { covered: 0, total: readFileSync(path, 'utf8').trimEnd().split('\n').length }, branches: { covered: 0, total: 1 } }
}

function percent (files, measure) {
  const sum = field => files.reduce((total, file) => total + file[measure][field], 0)
  return sum('total') === 0 ? 100 : 100 * sum('covered') / sum('total')
}

function printRow (name, files) {
  console.log(`  ${name.padEnd(41)}${['lines', 'branches'].map(measure => `${percent(files, measure).toFixed(1)}%`.padStart(9)).join('')}`)
}
