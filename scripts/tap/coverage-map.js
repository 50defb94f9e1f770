// Tests run dist/ by the package's name, and build/ for internals. Source maps lead from both to the TypeScript.
export default () => ['dist/*.js', 'build/**/*.js']
