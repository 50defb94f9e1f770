// Run by `npm run verify`: installs the servers and the native addon that the tests need, where they are missing.
await import('../test/helpers/install-redis.js')
await import('../test/sql/helpers/install.js')
await import('./setup-sqlite.js')
