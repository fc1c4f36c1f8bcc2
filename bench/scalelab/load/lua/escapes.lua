-- A value as it is written in each part of a request, so that it stays one value whatever it holds.

local function percent(character) return string.format("%%%02X", character:byte()) end
local function replacing(pattern, replacement)
  return function(value) return (value:gsub(pattern, replacement)) end
end

local JSON = { ['"'] = '\\"', ["\\"] = "\\\\" }
local XML = { ["<"] = "&lt;", [">"] = "&gt;", ["&"] = "&amp;", ['"'] = "&quot;", ["'"] = "&apos;" }
local JSON_WORDS = { ["true"] = true, ["false"] = true, null = true }

local escapes = {
  none = function(value) return value end,
  query = replacing("[^A-Za-z0-9._~-]", percent),
  header = replacing("%c", percent),
  cookie = replacing("[%c;]", percent),
  filename = replacing('[%c"\\]', percent),
  xml = replacing("[<>&\"']", XML),
  json_string = replacing('[%c"\\]', function(one) return JSON[one] or string.format("\\u%04x", one:byte()) end),
}

function escapes.segment(value)
  if value == "." or value == ".." then return (value:gsub(".", percent)) end
  return escapes.query(value)
end

-- A link as a browser reads it on the page at `base`.
local function resolved(link, base)
  local path, query = link:match("^([^?]*)(.*)")
  if path == "" then return base:match("^[^?]*") .. query end
  local segments = {}
  for segment in (base:match("^([^?]*/)") .. path .. "/"):sub(2):gmatch("([^/]*)/") do
    if segment == ".." then table.remove(segments) elseif segment ~= "." then segments[#segments + 1] = segment end
  end
  return "/" .. table.concat(segments, "/") .. query
end

-- A whole path with its query. The host of a URL is dropped, so that no reply can send the load elsewhere.
function escapes.target(value, base)
  local target, hosts = value:gsub("^https?://[^/?#]*", "")
  if base and hosts == 0 then target, hosts = value:gsub("^//[^/?#]*", "") end
  target = target:gsub("#.*", ""):gsub('[%c "<>\\^`{|}\128-\255]', percent)
  if target:sub(1, 1) == "/" then return target end
  return base and hosts == 0 and resolved(target, base) or "/" .. target
end

local function is_json_number(value)
  local rest = value:match("^-?0(.*)") or value:match("^-?[1-9]%d*(.*)")
  return rest and rest:gsub("^%.%d+", ""):gsub("^[eE][+-]?%d+", "") == ""
end

-- Outside quotes. What was saved from JSON comes with its own spelling, and so keeps its type.
function escapes.json_value(value, as_json)
  if as_json then return as_json end
  return (JSON_WORDS[value] or is_json_number(value)) and value or '"' .. escapes.json_string(value) .. '"'
end

return escapes
