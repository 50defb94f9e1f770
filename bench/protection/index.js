// The parts that measure how a backend is protected and shared.
import { simulated } from './simulated.js'
import { trial } from './trial.js'

export const parts = { protection: trial, 'protection-simulated': simulated }
