-- The fleet's shared changes.
--   KEYS[1]  hash: subject -> "STAMP JSON", beside #epoch and #serial
--   KEYS[2]  sorted set: each subject, scored by the serial of its last change
--   KEYS[3]  hash: host id -> "MILLISECONDS SERIAL NAME"
local records, log, hosts = KEYS[1], KEYS[2], KEYS[3]
local MAX_RECORDS, MAX_VALUE, PAGE, DAY = 100000, 4096, 1000, 86400000
-- So that a fleet full of denials can still let someone in, or change a limit.
local RESERVE = 10000
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
local function digits(number) return string.format('%.0f', number) end

-- A new epoch tells every host that the server has lost data, and to send its own copy.
if redis.call('HLEN', records) ~= redis.call('ZCARD', log) + 2 then
  redis.call('DEL', records, log)
  redis.call('HSET', records, '#epoch', time[1] .. '.' .. time[2], '#serial', 0)
end

local function read(subject)
  local value = redis.call('HGET', records, subject) or ''
  local stamp, json = string.match(value, '^(%d+) (.*)$')
  if stamp and #value <= MAX_VALUE and tonumber(stamp) < now + 366 * DAY then
    return tonumber(stamp), json
  end
  return -1, ''
end

local function write(subject, stamp, json)
  redis.call('HSET', records, subject, digits(stamp) .. ' ' .. json)
  redis.call('ZADD', log, redis.call('HINCRBY', records, '#serial', 1), subject)
end

local action = ARGV[1]

if action == 'pull' then
  local id, name, serial = ARGV[2], ARGV[3], ARGV[4]
  redis.call('HSET', hosts, id, digits(now) .. ' ' .. serial .. ' ' .. name)
  local page = redis.call('ZRANGEBYSCORE', log, '(' .. serial, '+inf', 'WITHSCORES', 'LIMIT', 0, PAGE)
  local changes = {}
  for i = 1, #page, 2 do
    local stamp, json = read(page[i])
    changes[#changes + 1] = { string.sub(page[i], 1, 200), digits(stamp) .. ' ' .. json }
    serial = page[i + 1]
  end
  return { redis.call('HGET', records, '#epoch'), serial, changes }
end

if action == 'hosts' then
  local all, found = redis.call('HGETALL', hosts), {}
  for i = 1, math.min(#all, 20000), 2 do
    local seen, serial, name = string.match(all[i + 1], '^(%d+) (%d+) (.*)$')
    if seen and now - seen < DAY then
      local behind = redis.call('ZCOUNT', log, '(' .. serial, '+inf')
      found[#found + 1] = { string.sub(all[i], 1, 64), string.sub(name, 1, 64), math.max(0, now - seen), behind }
    else
      redis.call('HDEL', hosts, all[i])
    end
  end
  return found
end

-- The other actions take triples of subject, stamp and JSON, and give each one's stamp.
local stamps, added = {}, 0
for i = 2, #ARGV, 3 do
  added = added + 1 - redis.call('HEXISTS', records, ARGV[i])
end
local room = MAX_RECORDS + (string.find(ARGV[2] or '', '^deny ') and 0 or RESERVE)
if action == 'change' and added > 0 and redis.call('ZCARD', log) + added > room then
  return redis.error_reply('FULL a fleet holds at most 100000 records; put long lists in a feed')
end
for i = 2, #ARGV, 3 do
  local subject, stamp, json = ARGV[i], tonumber(ARGV[i + 1]), ARGV[i + 2]
  local old_stamp, old_json = read(subject)
  if action == 'change' then
    stamp = math.max(now, stamp + 1, old_stamp + 1)
    write(subject, stamp, json)
  elseif action == 'restore' and (stamp > old_stamp or stamp == old_stamp and json ~= old_json) then
    write(subject, stamp, json)
  elseif action == 'forget' and stamp == old_stamp then
    redis.call('HDEL', records, subject)
    redis.call('ZREM', log, subject)
  end
  stamps[#stamps + 1] = digits(stamp)
end
return stamps
