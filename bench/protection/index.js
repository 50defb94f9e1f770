// The parts whose figures are in docs/protecting-a-backend.md.
import { simulated } from './simulated.js'
import { trial } from './trial.js'
import { turns } from './turns.js'

export const parts = { protection: trial, 'protection-simulated': simulated, turns }
