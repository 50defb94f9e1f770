// The adaptive limit and fair shares on simulated time, so the figures are the same on any machine.
import { table } from '../format.js'
import { withScope } from '../scope.js'
import { fairnessChart, limitChart } from './charts.js'

async function run (scope) {
  const simulations = await scope.worker('../protection/simulations')
  return {
    kinds: await simulations('generated'),
    timeline: await simulations('shrinkAndGrow'),
    waits: { plain: await simulations('quietTenant', { isFair: false }), fair: await simulations('quietTenant', { isFair: true }) }
  }
}

const count = (verdicts, field) => `${verdicts.filter(verdict => verdict[field]).length}/${verdicts.length}`

function report ({ kinds }) {
  const healthy = kinds.filter(({ isOverload }) => !isOverload)
  return table(['The backend…', 'Harmed', 'Protected'], [
    [`Keeps up, in ${healthy.length} ways`, count(healthy.flatMap(({ verdicts }) => verdicts), 'harms'), ''],
    ...kinds.filter(({ isOverload }) => isOverload).map(({ kind, verdicts }) => [kind, count(verdicts, 'harms'), count(verdicts, 'protects')])
  ])
}

export const simulated = {
  page: 'protecting-a-backend.md',
  run: () => withScope(run),
  report,
  charts: ({ waits, timeline }) => ({ 'fair-shares.svg': fairnessChart(waits), 'adaptive-limit.svg': limitChart(timeline) })
}
