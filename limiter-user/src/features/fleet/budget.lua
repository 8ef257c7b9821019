-- One source's bucket for the whole fleet, kept as the time when it is full again.
-- All times are microseconds on this server's clock. Gives the bucket's debt.
-- The manual's bound: a host admits at most rT + q between two reports, so the debt and what is unreported
-- stay within b + N(rT + q). Dating the usage back forgives at most one more rT + q.
local used, age, ceiling = tonumber(ARGV[1]), tonumber(ARGV[2]), tonumber(ARGV[3])
local time = redis.call('TIME')
local now = time[1] * 1000000 + time[2]
local full_at = tonumber(redis.call('GET', KEYS[1])) or 0
-- The tokens were spent up to `age` ago, and have been coming back since.
full_at = math.min(math.max(full_at, now - age) + used, now + ceiling)
local lifetime = math.ceil((full_at - now + age) / 1000) + 1000
redis.call('SET', KEYS[1], string.format('%.0f', full_at), 'PX', string.format('%.0f', lifetime))
return math.max(0, full_at - now)
