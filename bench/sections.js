// The report's tables, in their order. Each part gives rows to some of them.
import { OURS, PEER } from './names.js'

export const SECTIONS = {
  memory: { title: 'In memory', headings: ['', OURS, 'Against', 'Ratio'] },
  redis: { title: 'On Redis', headings: ['', OURS, 'Against', 'Ratio'] },
  redisCpu: { title: "Redis's CPU", headings: ['', 'µs a request', 'Decisions a second on one core', `Against ${PEER}`] },
  backlog: { title: 'The share of its rate at which a backlog starts', headings: ['', '600 a second', '5,000 a second'] },
  growth: { title: 'Growth', headings: ['', 'Sizes', 'µs at each', 'Ratio', "Ratio of Redis's CPU"] },
  renewal: {
    title: 'Other requests while 10,000 leases are renewed',
    headings: ['', '99th percentile, ms', 'Against no leases', 'Longest, ms', 'Outages', 'Lost slots']
  }
}
