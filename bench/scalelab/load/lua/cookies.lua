-- A jar keeps and sends cookies by the rules of RFC 6265. It is a list, with the longest paths first.
-- All requests go to one service, so Domain, Secure and SameSite decide nothing.

local cookies = {}
local MONTHS = { jan = 1, feb = 2, mar = 3, apr = 4, may = 5, jun = 6, jul = 7, aug = 8, sep = 9, oct = 10, nov = 11, dec = 12 }
local MAX_COOKIES = 180

local function trimmed(text) return text:match("^[ \t]*(.*[^ \t])") or "" end

-- Seconds since 1970, or nil. The parts of a cookie's date may come in any order.
local function time_of(date)
  local hour, minute, second, day, month, year
  for token in date:lower():gmatch("[%w:]+") do
    if not hour and token:find("^%d+:%d+:%d+") then hour, minute, second = token:match("^(%d+):(%d+):(%d+)")
    elseif not day and token:find("^%d%d?$") then day = tonumber(token)
    elseif not month and MONTHS[token:sub(1, 3)] then month = MONTHS[token:sub(1, 3)]
    elseif not year and token:find("^%d%d%d?%d?$") then year = tonumber(token) + (#token > 2 and 0 or token < "70" and 2000 or 1900)
    end
  end
  if not (hour and day and month and year) then return nil end
  -- Counted from March, a leap day is its year's last.
  if month < 3 then year, month = year - 1, month + 12 end
  local leap_days = math.floor(year / 4) - math.floor(year / 100) + math.floor(year / 400)
  local days = 365 * year + leap_days + math.floor((153 * (month - 3) + 2) / 5) + day - 719469
  return ((days * 24 + hour) * 60 + minute) * 60 + second
end

local function store(jar, header, default_path, now)
  local name, value, rest = header:match("^([^=;]*)=([^;]*)(.*)")
  if not name or trimmed(name) == "" then return end
  local attributes = {}
  for key, text in rest:gmatch(";([^=;]*)=?([^;]*)") do attributes[trimmed(key):lower()] = trimmed(text) end
  local max_age = (attributes["max-age"] or ""):match("^-?%d+$")
  local cookie = {
    name = trimmed(name),
    value = trimmed(value),
    path = (attributes.path or ""):match("^/.*") or default_path,
    expires = max_age and now + tonumber(max_age) or time_of(attributes.expires or "") or math.huge,
  }
  local place = 1
  while jar[place] and #jar[place].path >= #cookie.path do
    if jar[place].name == cookie.name and jar[place].path == cookie.path then
      table.remove(jar, place)
      break
    end
    place = place + 1
  end
  if cookie.expires > now then table.insert(jar, place, cookie) end
  jar[MAX_COOKIES + 1] = nil
end

-- `path` is the request's. HAProxy gives every cookie but the last a header name of its own.
function cookies.take(jar, headers, path, now)
  local default_path, number = path:match("^([^?]+)/[^?]*") or "/", 1
  while headers["x-set-cookie-" .. number] do
    store(jar, headers["x-set-cookie-" .. number], default_path, now)
    number = number + 1
  end
  store(jar, headers["set-cookie"], default_path, now)
end

local function is_under(path, own)
  if path:sub(1, #own) ~= own then return false end
  local following = path:sub(#own + 1, #own + 1)
  return own:sub(-1) == "/" or following == "" or following == "/" or following == "?"
end

-- Nil if none goes with a request for this path.
function cookies.header(jar, path, now)
  local header
  for _, cookie in ipairs(jar) do
    if cookie.expires > now and is_under(path, cookie.path) then
      header = (header and header .. "; " or "") .. cookie.name .. "=" .. cookie.value
    end
  end
  return header
end

function cookies.value(jar, name, now)
  for _, cookie in ipairs(jar) do
    if cookie.name == name and cookie.expires > now then return cookie.value end
  end
end

return cookies
