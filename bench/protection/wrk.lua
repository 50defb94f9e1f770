-- Each connection pauses for a random time before a request, so that the rate hardly depends on the answers.
local meanMs

function init (args)
  meanMs = tonumber(args[1])
  math.randomseed(tonumber(args[2]))
end

function delay ()
  return -meanMs * math.log(1 - math.random())
end
