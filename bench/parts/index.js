// A part has `run(settings)`, which gives its results, and `report(results)`, which gives them as Markdown. It may have:
//   rounds        the default of --rounds
//   measurements  the names of those that can run alone, as `settings.names`
//   programs      what it needs on PATH
//   page          the page of docs/ that holds its figures, if that is not performance.md
//   charts        gives SVG texts by file name
//   changes       with --against, gives [figure, its cost over the earlier commit's] pairs
//   spreads       gives all that was measured, for whoever is tuning
import { parts as protection } from '../protection/index.js'
import { cpu } from './cpu.js'
import { footprint } from './footprint.js'
import { stores } from './stores.js'

export const PARTS = { stores, cpu, footprint, ...protection }
