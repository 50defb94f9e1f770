/** `execFile`'s first two arguments for a program that must run as it does for users. tap adds its loaders to every child's NODE_OPTIONS. */
export const withoutTap = (program, args) => ['env', ['-u', 'NODE_OPTIONS', program, ...args]]
