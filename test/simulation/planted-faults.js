// Faults that the simulator must find. plant.js replaces `find` with `replace` in one file of build/lib.
// A text should hold no quotes and no line break, so that it does not depend on how the build prints it.
const fault = (name, file, find, replace) => ({ name, file, find, replace })

export const PLANTED_FAULTS = [
]
