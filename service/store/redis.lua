-- Every write to a namespace, each atomic and made only under the current lease.
-- ARGV: action, lease, the namespace's key prefix, the scope's key prefix, seconds to keep state, the action's own.
local action, lease, namespace, scope, keep = ARGV[1], ARGV[2], ARGV[3], ARGV[4], ARGV[5]
local holder = redis.call('GET', KEYS[1]) or ''
local head, journal = scope .. 'head', scope .. 'journal'

local function now()
  local time = redis.call('TIME')
  return time[1] * 1000 + math.floor(time[2] / 1000)
end

if action == 'claim' then
  if holder ~= ARGV[6] or (redis.call('GET', head) or '') ~= ARGV[7] then return 0 end
  redis.call('SET', KEYS[1], lease, 'PX', ARGV[8])
  redis.call('SET', namespace .. 'scope', ARGV[9], 'EX', keep)
  return now()
end
if holder ~= lease then return 0 end

if action == 'append' then
  if redis.call('GET', head) ~= ARGV[6] then return 0 end
  -- The writer has stopped waiting and told its client that nothing changed.
  if now() > tonumber(ARGV[10]) then return redis.error_reply('a write came too late') end
  redis.call('XADD', journal, ARGV[8] .. '-0', 'record', ARGV[9])
  redis.call('SET', head, ARGV[7], 'EX', keep)
  redis.call('EXPIRE', journal, keep)
elseif action == 'renew' then
  if tonumber(string.match(redis.call('GET', head) or '', '%-(%d+)%-') or -1) < tonumber(ARGV[7]) then return 0 end
  redis.call('PEXPIRE', KEYS[1], ARGV[6])
  for _, key in ipairs({head, journal, scope .. 'snapshot', namespace .. 'scope'}) do
    redis.call('EXPIRE', key, keep)
  end
elseif action == 'release' then
  redis.call('DEL', KEYS[1])
elseif action == 'rows' then
  local symbols, places, rows, size = cjson.decode(ARGV[6]), cjson.decode(ARGV[7]), ARGV[8], tonumber(ARGV[9])
  local at, ring, fields = 1, scope .. 'ring:', {}
  for _, symbol in ipairs(symbols) do
    for i, place in ipairs(places) do
      fields[2 * i - 1], fields[2 * i] = place, string.sub(rows, at, at + size - 1)
      at = at + size
    end
    redis.call('HSET', ring .. symbol, unpack(fields))
  end
  if ARGV[10] == 'tidy' then
    local current = {}
    for _, symbol in ipairs(symbols) do
      current[symbol] = true
      redis.call('EXPIRE', ring .. symbol, keep)
    end
    for _, symbol in ipairs(cjson.decode(redis.call('GET', scope .. 'symbols') or '[]')) do
      if not current[symbol] then redis.call('UNLINK', ring .. symbol) end
    end
    redis.call('SET', scope .. 'symbols', ARGV[6], 'EX', keep)
  end
elseif action == 'forecast' then
  redis.call('SET', scope .. 'forecast', ARGV[6], 'EX', keep)
elseif action == 'snapshot' then
  redis.call('SET', scope .. 'snapshot', ARGV[6], 'EX', keep)
  redis.call('XTRIM', journal, 'MINID', ARGV[7] .. '-1')
elseif action == 'seed' then
  redis.call('SET', scope .. 'snapshot', ARGV[6], 'EX', keep)
  redis.call('SET', head, ARGV[7], 'EX', keep)
  redis.call('UNLINK', journal, scope .. 'forecast')
end
return now()
