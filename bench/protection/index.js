// The adaptive limit and fair shares: on a simulated pool, and before a real one.
import { number, table } from '../format.js'
import { withScope } from '../scope.js'
import { fairnessChart, limitChart } from './charts.js'
import { trial } from './trial.js'

const POOLS = [[4, 5], [4, 50], [4, 500], [20, 20], [20, 100], [20, 500], [200, 100], [200, 500]]
const SET_UPS = {
  'Calls vary by ±50%': { spread: 'narrow' },
  'With a queue': { spread: 'narrow', queue: 100 },
  'Three processes': { spread: 'narrow', processes: 3 },
  'Calls vary exponentially': { spread: 'exponential' }
}

async function run () {
  const real = await withScope(trial)
  return withScope(async scope => {
    const simulations = await scope.worker('../protection/simulations')
    const settling = []
    for (const [workers, ms] of POOLS) {
      const results = []
      for (const setUp of Object.values(SET_UPS)) results.push(await simulations('settlingTime', { workers, ms, ...setUp }))
      settling.push({ workers, ms, results })
    }
    return {
      real,
      settling,
      compared: await simulations('compare'),
      timeline: await simulations('shrinkAndGrow'),
      waits: { plain: await simulations('quietTenant', { isFair: false }), fair: await simulations('quietTenant', { isFair: true }) }
    }
  })
}

/** The worst of the phases' figures. */
function worst (phases) {
  const flooded = phases.filter(({ isHealthy }) => !isHealthy)
  const refused = Math.max(0, ...phases.filter(({ isHealthy }) => isHealthy).map(({ refused }) => refused))
  const use = Math.min(...flooded.map(({ use }) => use))
  const slowdown = Math.max(...flooded.map(({ slowdown }) => slowdown))
  return [
    ...flooded.length > 0 ? [`${Math.floor(100 * use)}%`, `${slowdown.toFixed(2)}×`] : [],
    ...flooded.length === 0 || refused > 0.002 ? [`${(100 * refused).toFixed(2)}% refused`] : []
  ].join(', ')
}

const marked = phases => phases.every(({ isMet }) => isMet) ? worst(phases) : `✗ ${worst(phases)}`

const report = ({ real, compared, settling }) => [
  table(['PostgreSQL under wrk', 'Served a second', 'Time in the handler'],
    real.map(({ name, perSecond, heldMs }) => [name, number(perSecond), `${number(heldMs)} ms`])),
  table(['A simulated pool that…', ...compared[0].byController.map(([name]) => name)],
    compared.map(({ scenario, byController }) => [scenario, ...byController.map(([, phases]) => marked(phases))])),
  table(['Time to meet the goal', ...Object.keys(SET_UPS)], settling.map(({ workers, ms, results }) =>
    [`${workers} workers, ${ms} ms a call`, ...results.map(({ within, phases }) => within ? `${within} s` : marked(phases))]))
].join('\n\n')

const part = {
  page: 'protecting-a-backend.md',
  programs: ['wrk'],
  run,
  report,
  charts: ({ waits, timeline }) => ({ 'fair-shares.svg': fairnessChart(waits), 'adaptive-limit.svg': limitChart(timeline) })
}

export const parts = { protection: part }
