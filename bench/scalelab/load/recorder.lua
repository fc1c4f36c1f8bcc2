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
  typedef struct { int32_t kind, key, number, session; } slot;
]]

local START, SENT, REPLY, DEGRADED, WRONG, INTERIM, LARGE = 0, 1, 2, 3, 4, 5, 6
local KEY, NUMBER, COOKIE, LENGTH, SLOT = 1, 2, 3, 4, 5
local PARKED_MS, EARLY_S, NEVER = 86400000, 0.002, math.huge
local WRITE_FAILED, LARGE_BYTES, REMEMBERED_BYTES = 74, 262144, 32e6

local plan, events, bodies, idle_request, start
local slots, slot_count, joins, join_count, leaves, leave_count
local kinds, anchors, replicas, values = {}, {}, {}, {}
local first_with_body, remembered_bytes = {}, 0
local claimed, joined, left, slot, outstanding, returning = 0, 0, 0, 0, 0, 0
local claimed_at, thinking, first_thinker, next_thinker = {}, {}, 0, 0
local instant, event = ffi.new("instant"), ffi.new("event")

local function now()
  ffi.C.clock_gettime(plan.clock, instant)
  return tonumber(instant.seconds) + tonumber(instant.nanoseconds) * 1e-9
end

local function write(file, data, size)
  if size > 0 and ffi.C.fwrite(data, size, 1, file) ~= 1 then os.exit(WRITE_FAILED) end
end

local function flush()
  if ffi.C.fflush(nil) ~= 0 then os.exit(WRITE_FAILED) end
end

local function log(kind, at, number, value, replica)
  event.kind, event.at, event.slot, event.value, event.replica = kind, at, number, value, replica
  write(events, event, ffi.sizeof(event))
end

-- A body that has come before is logged as the slot that first had it.
local function log_body(number, encoding, body)
  local first = first_with_body[body]
  local head = string.format("%d %d %d %s\n", number, first or number, first and 0 or #body, encoding)
  write(bodies, head, #head)
  if first then return end
  write(bodies, body, #body)
  if remembered_bytes > REMEMBERED_BYTES then first_with_body, remembered_bytes = {}, 0 end
  first_with_body[body], remembered_bytes = number, remembered_bytes + #body + 100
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
  plan = { clock = number(), lead_s = number(), think_s = number(), end_s = number(), keep = number() == 1 }
  plan.start = tonumber(args[2])
  idle_request = text()
  for index = 1, number() do replicas[text()] = index end
  for index = 0, number() - 1 do
    local kind = { expected = text(), body_bytes = number(), body_keys = number(), body_numbers = number() }
    kind.pieces, kind.fields, kind.places, kind.cookies = {}, {}, {}, {}
    for place = 1, number() do
      local field = number()
      kind.pieces[place] = field == 0 and text() or ""
      if field > 0 then kind.fields[#kind.fields + 1], kind.places[#kind.places + 1] = field, place end
    end
    for _ = 1, number() do
      local session = number()
      kind.cookies[session] = text()
    end
    kinds[index] = kind
  end
  slots, slot_count = read_array(folder .. "/slots", "slot")
  joins, join_count = read_array(folder .. "/joins", "double")
  leaves, leave_count = read_array(folder .. "/leaves", "double")
  events = ffi.C.fopen(folder .. "/events", "wb")
  bodies = ffi.C.fopen(folder .. "/bodies", "wb")
  if events == nil or bodies == nil then os.exit(WRITE_FAILED) end
end

local function spell_out(number)
  local own = slots[number % slot_count]
  local kind = kinds[own.kind]
  local pieces = kind.pieces
  if #pieces == 3 then return string.format("%s%d%s", pieces[1], number, pieces[3]) end
  values[KEY], values[NUMBER] = string.format("%d", own.key), string.format("%d", own.number)
  values[LENGTH] = kind.body_bytes + kind.body_keys * #values[KEY] + kind.body_numbers * #values[NUMBER]
  values[COOKIE], values[SLOT] = kind.cookies[own.session], number
  for index, field in ipairs(kind.fields) do pieces[kind.places[index]] = values[field] end
  return table.concat(pieces)
end

local function wait_ms(seconds) return math.max(0, math.ceil(seconds * 1000)) end

function delay()
  if not start then
    start = plan.start or now() + plan.lead_s
    log(START, start, 0, 0, 0)
    flush()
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
    flush()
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
  slot, outstanding = slot + 1, outstanding + 1
  return spell_out(slot - 1)
end

function response(status, headers, body)
  if status < 200 then return log(INTERIM, 0, 0, status, 0) end
  local number = tonumber(headers["x-slot"])
  if not number then return end
  local at = now() - start
  local expected, encoding = kinds[slots[number % slot_count].kind].expected, headers["content-encoding"]
  local kind = headers["x-degraded"] and DEGRADED or REPLY
  -- Python looks for the text in a compressed body.
  if not encoding and not body:find(expected, 1, true) then kind = WRONG end
  log(kind, at, number, status, replicas[headers["x-replica"]] or 0)
  if plan.keep or (encoding and expected ~= "") then log_body(number, encoding or "", body) end
  if #body > LARGE_BYTES then log(LARGE, #body, number, 0, 0) end
  finish_one()
end

function done() flush() end
