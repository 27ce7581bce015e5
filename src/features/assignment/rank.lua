-- A node's score is its load, which counts the clients on their way. If those would fill it, it goes behind
-- every node that has room. It is still offered, or requests alone could shut everybody out.
local BOOKED = 1e12
local function ranked(load, capacity) return load >= capacity and load + BOOKED or load end
