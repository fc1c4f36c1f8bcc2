-- Find one value in a reply's body, without parsing more of it than lies before that value.

local extract = {}
local QUOTE, BACKSLASH, COMMA, OBJECT, ARRAY = ('"\\,{['):byte(1, 5)
local JSON_ESCAPES = { b = "\b", f = "\f", n = "\n", r = "\r", t = "\t" }
local ENTITIES = { amp = "&", lt = "<", gt = ">", quot = '"', apos = "'" }

local function utf8_of(code)
  if code < 0x80 then return string.char(code) end
  local tail, room = "", 0x40
  while code >= room do
    tail, code, room = string.char(0x80 + code % 0x40) .. tail, math.floor(code / 0x40), room / 2
  end
  return string.char(0x100 - 2 * room + code) .. tail
end

local function unescaped(text)
  if not text:find("\\", 1, true) then return text end
  local high
  return (text:gsub("\\(.)(%x?%x?%x?%x?)", function(letter, digits)
    local code = letter == "u" and tonumber(digits, 16)
    if not code then return (JSON_ESCAPES[letter] or letter) .. digits end
    if code >= 0xD800 and code < 0xDC00 then
      high = code
      return ""
    end
    if high and code >= 0xDC00 and code < 0xE000 then code = 0x10000 + (high - 0xD800) * 0x400 + code - 0xDC00 end
    return utf8_of(code)
  end))
end

-- Each of these takes the place where a value starts, and gives the place of its last byte, or nil.

local function end_of_string(text, at)
  while true do
    at = text:find('"', at + 1, true)
    if not at then return nil end
    local before = at - 1
    while text:byte(before) == BACKSLASH do before = before - 1 end
    if (at - before) % 2 == 1 then return at end
  end
end

local function end_of_value(text, at)
  local first = text:byte(at)
  if first == QUOTE then return end_of_string(text, at) end
  if first ~= OBJECT and first ~= ARRAY then return select(2, text:find("^[%w.+-]+", at)) end
  local depth = 0
  while at do
    local byte = text:byte(at)
    if byte == QUOTE then at = end_of_string(text, at) else depth = depth + ((byte == OBJECT or byte == ARRAY) and 1 or -1) end
    if depth == 0 then return at end
    at = at and text:find('[][{}"]', at + 1)
  end
end

local function after(text, at) return at and text:find("%S", at + 1) end

-- Where the member with this key, or this index, starts.
local function member(text, at, key)
  local opening, index = text:byte(at), 0
  if opening ~= OBJECT and opening ~= ARRAY then return nil end
  repeat
    at = after(text, at)
    if at and opening == OBJECT then
      local last = text:byte(at) == QUOTE and end_of_string(text, at)
      local name = last and unescaped(text:sub(at + 1, last - 1))
      at = after(text, after(text, last))
      if name == key then return at end
    elseif index == tonumber(key) then
      return at
    end
    at, index = at and after(text, end_of_value(text, at)), index + 1
  until not at or text:byte(at) ~= COMMA
end

-- The value as text, and as the reply spelled it. Null is no value.
function extract.json(text, keys)
  local at = after(text, text:sub(1, 3) == "\239\187\191" and 3 or 0)
  for _, key in ipairs(keys) do at = at and member(text, at, key) end
  local last = at and end_of_value(text, at)
  local spelled = last and text:sub(at, last)
  if not spelled or spelled == "null" then return nil end
  return spelled:byte() == QUOTE and unescaped(spelled:sub(2, -2)) or spelled, spelled
end

local function entity(name)
  local code = tonumber(name:match("^#(%d+)$") or "") or tonumber(name:match("^#[xX](%x+)$") or "", 16)
  return ENTITIES[name] or code and code <= 0x10FFFF and utf8_of(code) or nil
end

-- From markup, it is the text that a browser would read there.
function extract.between(text, markers, is_markup)
  local _, opened = text:find(markers[1], 1, true)
  local closed = opened and text:find(markers[2], opened + 1, true)
  local value = closed and text:sub(opened + 1, closed - 1)
  return value and is_markup and (value:gsub("&(#?%w+);", entity)) or value
end

return extract
