-- Replays a plan, and logs what was sent and what came back. Arguments: the plan's folder and, optionally, when to start.
--
-- wrk calls delay() when a connection is free, request() when that delay is over, and response() for each reply.
-- It never says for which connection, so this script only counts. HAProxy echoes each request's slot number.
-- An open loop is users who each join on schedule, send one request and leave.

local ffi = require("ffi")
ffi.cdef [[
  typedef struct { long seconds, nanoseconds; } instant;
  int clock_gettime(int clock, instant *now);
  typedef struct { double at; uint32_t slot; uint16_t value; uint8_t replica, kind; } event;
  void *fopen(const char *path, const char *mode);
  size_t fwrite(const void *data, size_t size, size_t count, void *file);
  int fflush(void *file);
]]

local START, SENT, REPLY, DEGRADED, WRONG = 0, 1, 2, 3, 4
local PARKED_MS, EARLY_S, NEVER = 86400000, 0.002, math.huge

local plan, events, bodies, idle_request, start
local order, order_count, joins, join_count, leaves, leave_count
local heads, tails, expected, kept, anchors, replicas = {}, {}, {}, {}, {}, {}
local claimed, joined, left, slot, outstanding, returning = 0, 0, 0, 0, 0, 0
local claimed_at, thinking, first_thinker, next_thinker = {}, {}, 0, 0
local instant, event = ffi.new("instant"), ffi.new("event")

local function now()
  ffi.C.clock_gettime(plan.clock, instant)
  return tonumber(instant.seconds) + tonumber(instant.nanoseconds) * 1e-9
end

local function log(kind, at, number, value, replica)
  event.kind, event.at, event.slot, event.value, event.replica = kind, at, number, value, replica
  ffi.C.fwrite(event, ffi.sizeof(event), 1, events)
end

local function read_array(path, ctype)
  local bytes = assert(io.open(path, "rb")):read("*a")
  anchors[path] = bytes
  return ffi.cast(ctype .. " *", bytes), #bytes / ffi.sizeof(ctype)
end

function init(args)
  local folder = args[1]
  local file = assert(io.open(folder .. "/requests", "rb"))
  local function number() return tonumber(file:read("*l")) end
  local function text() return file:read(number()) or "" end
  plan = { clock = number(), lead_s = number(), think_s = number(), end_s = number() }
  plan.start = tonumber(args[2])
  idle_request = text()
  for index = 0, number() - 1 do
    kept[index] = number() == 1
    heads[index] = text()
    tails[index] = text()
    expected[index] = text()
  end
  order, order_count = read_array(folder .. "/order", "uint32_t")
  joins, join_count = read_array(folder .. "/joins", "double")
  leaves, leave_count = read_array(folder .. "/leaves", "double")
  events = ffi.C.fopen(folder .. "/events", "wb")
  bodies = assert(io.open(folder .. "/bodies", "wb"))
end

local function wait_ms(seconds) return math.max(0, math.ceil(seconds * 1000)) end

function delay()
  if not start then
    start = plan.start or now() + plan.lead_s
    log(START, start, 0, 0, 0)
    ffi.C.fflush(events)
  end
  local at = now() - start
  if returning > 0 then
    returning = returning - 1
    local due = at + plan.think_s
    if left < leave_count and leaves[left] <= due then
      left = left + 1
    elseif due < plan.end_s then
      thinking[next_thinker], next_thinker = due, next_thinker + 1
      return wait_ms(plan.think_s)
    end
  end
  if claimed < join_count then
    claimed_at[claimed], claimed = at, claimed + 1
    return wait_ms(joins[claimed - 1] - at)
  end
  if joined == join_count and outstanding == 0 and returning == 0 and first_thinker == next_thinker then
    os.exit(0)
  end
  return PARKED_MS
end

local function finish_one()
  outstanding = outstanding - 1
  if plan.think_s >= 0 then returning = returning + 1 end
end

function request()
  if not start then return idle_request end -- wrk's own trial call
  local at = now() - start
  local could_send_at
  if (joined < claimed and joins[joined] or NEVER) <= at + EARLY_S then
    could_send_at = math.max(joins[joined], claimed_at[joined])
    claimed_at[joined], joined = nil, joined + 1
  elseif (thinking[first_thinker] or NEVER) <= at + EARLY_S then
    could_send_at = thinking[first_thinker]
    thinking[first_thinker], first_thinker = nil, first_thinker + 1
  else
    -- After a reset wrk skips delay(). Nothing is due, so spend this turn on a request that HAProxy answers itself.
    if outstanding > 0 then finish_one() end
    return idle_request
  end
  -- The generator's own lateness, in units of 10 microseconds.
  log(SENT, at, slot, math.min(65535, math.max(0, at - could_send_at) * 1e5), 0)
  local index = order[slot % order_count]
  slot, outstanding = slot + 1, outstanding + 1
  return string.format("%s%d%s", heads[index], slot - 1, tails[index])
end

function response(status, headers, body)
  local number = tonumber(headers["x-slot"])
  if not number then return end
  local at, index, name = now() - start, order[number % order_count], headers["x-replica"] or ""
  replicas[name] = replicas[name] or tonumber(name:match("^api%-(%d+)$")) or 0
  local kind = headers["x-degraded"] and DEGRADED or REPLY
  if kind == REPLY and not body:find(expected[index], 1, true) then kind = WRONG end
  log(kind, at, number, status, replicas[name])
  if kept[index] then bodies:write(number, " ", #body, "\n", body) end
  finish_one()
end
