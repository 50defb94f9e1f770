// The adaptive limit and fair shares on simulated time, so the figures are the same on any machine.
import { table } from '../format.js'
import { withScope } from '../scope.js'
import { fairnessChart, limitChart } from './charts.js'

const POOLS = [[4, 5], [4, 50], [4, 500], [20, 20], [20, 100], [20, 500], [200, 100], [200, 500]]
const SET_UPS = {
  'Calls vary by ±50%': { spread: 'narrow' },
  'With a queue': { spread: 'narrow', queue: 100 },
  'Three processes': { spread: 'narrow', processes: 3 },
  'Calls vary exponentially': { spread: 'exponential' }
}

async function run (scope) {
  const simulations = await scope.worker('../protection/simulations')
  const settling = []
  for (const [workers, ms] of POOLS) {
    const results = []
    for (const setUp of Object.values(SET_UPS)) results.push(await simulations('settlingTime', { workers, ms, ...setUp }))
    settling.push({ workers, ms, results })
  }
  return {
    settling,
    compared: await simulations('compare'),
    timeline: await simulations('shrinkAndGrow'),
    waits: { plain: await simulations('quietTenant', { isFair: false }), fair: await simulations('quietTenant', { isFair: true }) }
  }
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

const report = ({ compared, settling }) => [
  table(['A simulated pool that…', ...compared[0].byController.map(([name]) => name)],
    compared.map(({ scenario, byController }) => [scenario, ...byController.map(([, phases]) => marked(phases))])),
  table(['Time to meet the goal', ...Object.keys(SET_UPS)], settling.map(({ workers, ms, results }) =>
    [`${workers} workers, ${ms} ms a call`, ...results.map(({ within, phases }) => within ? `${within} s` : marked(phases))]))
].join('\n\n')

export const simulated = {
  page: 'protecting-a-backend.md',
  run: () => withScope(run),
  report,
  charts: ({ waits, timeline }) => ({ 'fair-shares.svg': fairnessChart(waits), 'adaptive-limit.svg': limitChart(timeline) })
}
