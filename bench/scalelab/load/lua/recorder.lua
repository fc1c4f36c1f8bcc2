-- Replays a plan, and logs what was sent and what came back. Arguments: the plan's folder and, optionally, when to start.
--
-- wrk calls delay() when a connection is free, request() when that delay is over, and response() for each reply.
-- It never says for which connection, so a flow has none of its own: HAProxy echoes each request's slot number, and
-- that finds the flow again. Each step of a flow that has begun has a slot, whether it is sent or not.
-- An open loop is users who each join on schedule, run one flow and leave.

package.path = debug.getinfo(1, "S").source:match("^@(.*/)") .. "?.lua"
local ffi, storage, Visit = require("ffi"), require("storage"), require("visit")
ffi.cdef [[
  typedef struct { long seconds, nanoseconds; } instant;
  int clock_gettime(int clock, instant *now);
  typedef struct { double at; uint32_t slot; uint16_t value; uint8_t replica, kind; uint32_t size; } event;
]]

-- load/log.py has the same numbers.
local START, SENT, REPLY, DEGRADED, WRONG, INTERIM, CAUSE, SESSION, EXHAUSTED, SHARED = 0, 1, 2, 3, 4, 5, 6, 7, 8, 9
local NO_TEXT, NO_SESSION_STATE = 254, 255
local PARKED_MS, EARLY_S, FLUSH_EVERY_S, NEVER = 86400000, 0.002, 0.5, math.huge
local EVENT_BYTES, REMEMBERED_BYTES = 20, 32e6

local folder, plan, events, bodies, start, save_at
local joins, join_count, leaves, leave_count
local first_with_body, remembered_bytes, flush_at = {}, 0, 0
local claimed, joined, left, begun, next_slot, outstanding = 0, 0, 0, 0, 0, 0
local claimed_at, in_flight, unexplained_delays = {}, {}, 0
-- What the connections that have just become free will take on: when it is due, and the visit, or false for a new one.
local unclaimed_due, unclaimed_visit, unclaimed = {}, {}, 0
-- What they have taken on, in the order in which it is due.
local waiting_due, waiting_visit, first_waiting, next_waiting = {}, {}, 0, 0
local instant, event = ffi.new("instant"), ffi.new("event")

local function now()
  ffi.C.clock_gettime(plan.clock, instant)
  return tonumber(instant.seconds) + tonumber(instant.nanoseconds) * 1e-9
end

local function log(kind, at, slot, value, replica)
  event.kind, event.at, event.slot, event.value, event.replica = kind, at, slot, value, replica
  storage.write(events, event, EVENT_BYTES)
end

-- A body that has come before is logged as the slot that first had it.
local function log_body(slot, to_search, encoding, body)
  local first = first_with_body[body]
  storage.write(bodies, string.format("%d %d %d %d %s\n", slot, to_search and 1 or 0, first or slot, first and 0 or #body, encoding))
  if first then return end
  storage.write(bodies, body)
  if remembered_bytes > REMEMBERED_BYTES then first_with_body, remembered_bytes = {}, 0 end
  first_with_body[body], remembered_bytes = slot, remembered_bytes + #body + 100
end

local function exit()
  storage.flush()
  os.exit(0)
end

local function interim(status)
  log(INTERIM, 0, 0, status, 0)
  if plan.is_walk then exit() end
end

-- A walk, which runs some flows once each before the load, ends at its first failure and shows that exchange.
local function fail_walk(slot, visit, status, headers, body)
  local exchange = { slot = slot, request = visit.request, status = status, headers = headers, body = body }
  storage.write_value(storage.create(folder .. "/failure"), exchange)
  exit()
end

function init(args)
  folder = args[1]
  plan = storage.read(folder .. "/plan")
  plan.start = tonumber(args[2])
  Visit.load(plan, folder)
  joins, join_count = storage.map(folder .. "/joins", "double")
  leaves, leave_count = storage.map(folder .. "/leaves", "double")
  events, bodies = storage.create(folder .. "/events"), storage.create(folder .. "/bodies")
end

local function wait_ms(seconds) return math.max(0, math.ceil(seconds * 1000)) end

local function hand_on(due, visit)
  unclaimed = unclaimed + 1
  unclaimed_due[unclaimed], unclaimed_visit[unclaimed] = due, visit
end

-- In a closed loop the user thinks, and then begins another flow, unless it is time to leave.
local function user_is_free(at)
  if plan.open_loop then return end
  local due = at + plan.think_s
  if left < leave_count and leaves[left] <= due then
    left = left + 1
  elseif due < plan.end_s and begun < plan.most_arrivals then
    hand_on(due, false)
  elseif due < plan.end_s then
    log(EXHAUSTED, at, 0, 0, 0)
  end
end

function delay()
  if not start then
    start = plan.start or now() + plan.lead_s
    log(START, start, 0, 0, 0)
    storage.flush()
  end
  -- A first 1xx reply with no headers never reaches response(). It shows as one call here too many.
  unexplained_delays = unexplained_delays + 1
  if plan.is_walk and unexplained_delays > join_count then return interim(100) end
  local at = now() - start
  if at > flush_at then
    flush_at = at + FLUSH_EVERY_S
    storage.flush()
  end
  if unclaimed > 0 then
    local due, place = unclaimed_due[unclaimed], next_waiting
    while place > first_waiting and waiting_due[place - 1] > due do
      waiting_due[place], waiting_visit[place], place = waiting_due[place - 1], waiting_visit[place - 1], place - 1
    end
    waiting_due[place], waiting_visit[place] = due, unclaimed_visit[unclaimed]
    unclaimed, next_waiting = unclaimed - 1, next_waiting + 1
    return wait_ms(due - at)
  end
  if claimed < join_count then
    claimed_at[claimed], claimed = at, claimed + 1
    return wait_ms(joins[claimed - 1] - at)
  end
  if joined == join_count and outstanding == 0 and first_waiting == next_waiting then
    Visit.save_sessions(folder .. "/sessions")
    exit()
  end
  -- If a reply never ends, wrk is stopped without a word to this script. So one connection wakes just before that.
  if plan.session_count > 0 and not plan.is_walk and not save_at then
    save_at = plan.end_s + plan.tail_s
    return wait_ms(save_at + EARLY_S - at)
  end
  return PARKED_MS
end

local function begin(at, due)
  local visit, other_session, is_shared = Visit.begin(begun, at)
  visit.slot, visit.due = next_slot, due
  if other_session then log(SESSION, other_session, next_slot, 0, 0) end
  if is_shared and plan.parts > 1 then log(SHARED, at, next_slot, 0, 0) end
  begun, next_slot = begun + 1, next_slot + #visit.flow.steps
  return visit
end

function request()
  if not start then return plan.idle_request end -- wrk's own trial call
  local at = now() - start
  local join_due, other_due = joined < claimed and joins[joined] or NEVER, waiting_due[first_waiting] or NEVER
  local could_send_at, visit
  if save_at and at >= save_at then
    save_at = NEVER
    Visit.save_sessions(folder .. "/sessions")
    storage.flush()
    return plan.idle_request
  elseif math.min(join_due, other_due) > at + EARLY_S then
    -- After a reset wrk skips delay(). Nothing is due, so spend this turn on a request that HAProxy answers itself.
    if plan.is_walk then exit() end
    if outstanding > 0 then
      outstanding = outstanding - 1
      user_is_free(at)
    end
    return plan.idle_request
  elseif join_due <= other_due then
    could_send_at = math.max(join_due, claimed_at[joined])
    claimed_at[joined], joined = nil, joined + 1
  else
    could_send_at, visit = other_due, waiting_visit[first_waiting]
    waiting_due[first_waiting], waiting_visit[first_waiting], first_waiting = nil, nil, first_waiting + 1
  end
  if visit then
    visit.due = at
  elseif begun < plan.most_arrivals then
    visit = begin(at, plan.open_loop and join_due or at)
  else
    log(EXHAUSTED, at, 0, 0, 0)
    return plan.idle_request
  end
  -- The generator's own lateness, in units of 10 microseconds.
  log(SENT, at, visit.slot, math.min(65535, math.max(0, at - could_send_at) * 1e5), 0)
  in_flight[visit.slot], outstanding = visit, outstanding + 1
  local bytes = Visit.request(visit, visit.slot)
  if plan.is_walk then
    visit.request = bytes
    -- A reply that never ends can keep wrk too busy to stop, so a walk that gives up kills it.
    storage.flush()
  end
  return bytes
end

-- What keeps a reply with the right status from being right, if anything does.
local function cause_of_failure(visit, headers, body, is_left_to_python)
  local step = visit.step
  if not is_left_to_python and body ~= step.last_right_body then
    if not body:find(step.expect_text(visit), 1, true) then return NO_TEXT end
    -- Lua compares strings by address, so a reply that repeats is searched once.
    step.last_right_body = step.has_fixed_text and body
  end
  local missing = step.saves[1] and Visit.save(visit, headers, body)
  if missing then return missing end
  if step.opens_session and not Visit.has_session_state(visit) then return NO_SESSION_STATE end
end

function response(status, headers, body)
  unexplained_delays = unexplained_delays - 1
  if status < 200 then return interim(status) end
  local slot = tonumber(headers["x-slot"])
  if not slot then return end
  local at, visit, replica = now() - start, in_flight[slot], plan.replicas[headers["x-replica"]]
  -- Python refuses a log in which a reply came twice.
  if not visit then return log(WRONG, at, slot, status, 0) end
  in_flight[slot], outstanding = nil, outstanding - 1
  local step, encoding = visit.step, headers["content-encoding"]
  if visit.jar and headers["set-cookie"] then Visit.take_cookies(visit, headers) end
  -- A reply with no replica's name is HAProxy's own.
  local is_expected = replica and step.statuses[status]
  -- Python looks for a fixed text in a compressed body.
  local is_left_to_python = encoding and step.has_fixed_text
  local cause = is_expected and cause_of_failure(visit, headers, body, is_left_to_python)
  local kind = (cause or not is_expected) and WRONG or headers["x-degraded"] and DEGRADED or REPLY
  event.size = #body
  log(kind, at, slot, status, replica or 0)
  if cause then log(CAUSE, at, slot, cause, 0) end
  if plan.keep_bodies or is_left_to_python then log_body(slot, is_left_to_python, encoding or "", body) end
  if kind == WRONG and plan.is_walk then fail_walk(slot, visit, status, headers, body) end

  local following = visit.flow.steps[step.place + 1]
  if following and kind ~= WRONG and at - visit.due <= plan.deadline_s then
    visit.step, visit.slot = following, slot + 1
    hand_on(at + step.pause_s, visit)
  else
    Visit.finish(visit)
    user_is_free(following and at or at + step.pause_s)
  end
end

function done() storage.flush() end
