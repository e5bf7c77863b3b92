"""Awkward values, and a use of each entry on Spark's list."""

TABLES = r"""
create table t (id int primary key, i int, j smallint, g bigint, n numeric(12, 2), m numeric, f float8, r real,
                s text, p text, d date, ts timestamp, z timestamptz, b bool, x bytea);
insert into t values
(1, 7, 2, 9007199254740993, 2.50, 0.000000000000000001, 2.5, 1.5, 'Straße ΟΔΟΣ İı', '%ß%', '2020-01-31',
    '2020-02-29 23:59:59.999999', '2024-03-10 08:00+05:45', true, '\x00ff'),
(2, -7, 2, -9007199254740993, -2.50, 123456789012.5, -2.5, 0.1, 'a\b_%', 'a\b%', '1582-10-10', '1969-12-31 23:59:59.5',
    '1900-01-01 00:00+00', false, ''),
(3, 0, -3, 1, 0.00, -0.333333333333333333, 0, 0, '', '', '0001-01-01', '9998-12-31 00:00',
    '2000-01-01 00:00+00', true, '\x61'),
(4, null, null, null, null, null, null, null, null, null, null, null, null, null, null),
(5, 100000, 300, 3, 1234567890.55, 1, 'NaN', 'Infinity', E' \u00a0😀é\n''${env:HOME}\u3000 ', '_%é_%', '2021-01-03',
    '2021-01-03 04:05:06', '2021-01-03 04:05:06.000007+00', false, '\xff'),
(6, 7, -1, 3, 0.05, 2, 0.30000000000000004, 16777216, 'A', 'a', '2020-02-29', '1582-10-10 12:00', null, null, '\x00'),
(7, 3, 5, 0, 99.99, 3, '-Infinity', -3.5, 'a ', '_', '2020-12-31', '2020-12-31 00:00', null, true, null),
(8, 1, 1, 2, -0.01, 4, 1e300, 1e-7, 'ﬁŉᾳǆ', '%', '9998-12-30', '0001-01-03 00:00', null, false, null);
create table letter as select n, chr(n) as c from generate_series(1, 9000) n;
grant select on t, letter to reader;
"""

EXPRESSIONS = r"""
i + j; i - j; i * j; -i; g + i; n + m; n - i; n * n; m * 3; m * n; -n; f + n; r + r; r * 2; f - r; f * i; r + n
n + 0.005
i / j; i / 2; j / i; n / 3; f / i; i / f; r / 3; 1.0 / n; i // j; g // 2; i % j; mod(n, 0.7); m % 2
abs(i); abs(n); abs(f); round(n); round(n, 1); round(m, 5); round(i, 1); round(f); round(f, 2); round(f, 12)
round(r, 0)
floor(n); ceil(n); ceiling(f); floor(f); floor(i); sqrt(abs(i)); sqrt(f)
least(i, j); greatest(i, n, null); least(s, p); greatest(f, 1); least(d, ts)
s || p; s || i; concat(s, p, i); length(s); len(p); char_length(s); lower(s); upper(s)
substring(s, 2); substr(s, 3, 2); substring(s from 1 for 0); left(s, 3); right(s, 2); right(s, 0)
trim(s); ltrim(s); rtrim(s); trim(s, 'a%'); trim(leading 'a' from s); rtrim(s, p); replace(s, 'a', p)
replace(s, p, 'x')
contains(s, p); starts_with(s, p); prefix(s, 'a'); ends_with(s, '%'); suffix(s, p); strpos(s, 'é'); instr(s, p)
position('ß' in s); s like p; s not like p; s like 'a\b%'; s like '%\_%'; s like '____%'; s ilike p
s not ilike 'STRAß%'
s like 'a\b!_!%' escape '!'; s not like '!a%' escape '!'; s like 'a\\%' escape '\'; s || '${env:HOME}\n''"`'
year(d); quarter(d); month(ts); day(d); dayofyear(d); week(d); isodow(ts); hour(ts); minute(ts); second(ts); hour(d)
extract(year from ts); date_part('week', ts); extract(second from ts)
date_trunc('year', d); date_trunc('quarter', ts); date_trunc('month', d); date_trunc('week', ts); date_trunc('day', ts)
date_trunc('hour', ts); date_trunc('minute', ts); date_trunc('second', ts)
d + 1; d - j; d - date '2000-01-01'; d + interval 1 month; d + interval '1' year; ts - interval 2 day
ts + interval 1 week
ts + interval 3 hour; ts + interval 90 minute; ts - interval 1 second; d + interval '1 month 2 days -0.5 seconds'
d < date '2020-01-01' + interval 1 month; d = '2020-01-31'; d < ts; z > '2021-01-03 05:05:06+01'; z < ts; z
cast(n as int); cast(m as bigint); cast(b as int); cast(j as bigint); cast(if(abs(f) < 9, f, 3.5) as int)
cast(i as boolean)
cast(n as decimal(12, 1)); cast(i as decimal(10, 3)); cast(n as double); cast(g as double); cast(r as double)
cast(i as real)
cast(g as varchar); cast(b as text); cast(ts as date); cast(d as timestamp); cast(z as timestamp)
cast(ts as timestamptz)
cast(z as date); cast('1.005' as decimal(4, 2)); cast(null as date); trunc(2.7); 1e3; 12345678901234567890123; null; 'x'
i = j; i <> j; n < m; m > 0.0000000000000000009; g <= 9007199254740992; f >= f; f > 1e308; r = 0.1; f = n; s < p
s = 'a'
x > 'a'::blob; coalesce(x, 'b'::blob); b > false; i = '7'; i is distinct from j; s is not distinct from p; b is true
i between 0 and j; n not between -2.5 and 2.5; i in (7, 3); i not in (7, null); s in ('A', 'a')
d in ('2020-01-31', null)
b and i > 0; b or i > 0; not b; s is null; n is not null; nullif(i, 7); nullif(n, 2.5); coalesce(n, m, 1)
coalesce(s, 'z')
case when b then i when not b then n end; case i when 7 then 'seven' else s end; if(i <> 0, 7 // i, null)
row_number() over (order by s, id); rank() over (order by i desc); dense_rank() over (order by f nulls first)
lag(s) over (order by id); lead(n, 2) over (partition by b order by id); sum(i) over (order by i); count(*) over ()
avg(n) over (order by id rows between 1 preceding and 1 following); min(d) over (partition by i)
max(s) over (order by id rows between current row and unbounded following)
(select max(u.n) from t u where u.i = t.i); (select count(*) from t u where u.j = t.i); (select min(s) from t)
exists (select 1 from t u where u.i > t.i); case when i in (select j from t) then 1 else 0 end
"""

AGGREGATES = """
count(*); count(); count(s); count(distinct i); count(distinct f); count(*) filter (i > 0); sum(i); sum(g)
sum(distinct i)
sum(n); sum(m); sum(f); sum(r); sum(n * m) filter (id < 5); avg(i); avg(distinct j); avg(n); avg(f)
avg(i) filter (id > 9)
any_value(id % 3); any_value(s) filter (id = 1)
min(s); max(s); min(f); max(f); max(x); min(d); max(ts); min(z); max(b); bool_and(b); bool_or(b); sum(n) / count(*)
"""

# Each gives an integer and a text.
QUERIES = """
select i, s from t order by i desc, s limit 3
select i, s from t order by 1 nulls first, 2 desc limit 2 offset 1
select -id as id, s from t order by id limit 2
select -id as id, s from t order by id + 0 limit 2
select id, s from t order by n * -1 limit 2
select i, s from t order by all limit 4
select distinct i, 'x' from t
select i + 1 as k, max(s) from t where k > 1 group by k having count(*) > 1
select i + j, min(s) from t group by i + j, i having i + j > 2 order by sum(n) limit 3
select max(id) as i, min(s) from t group by b having i > 6
select max(id) as i, min(s) from t group by i having i > 6
select i, min(s) from t group by all
select 1, min(s) from t where id > 99 group by 1
select count(*), min(s) from t where id > 99
select rank() over (order by sum(id)), min(s) from t group by i
select i, a.s from t a join (select j as i from t) b using (i)
select i, s from (select * exclude (id) from (select id, i, s from t) a full join (select j as i from t) b using (i))
select i, a.s from t a right join (select j as i from t) b using (i)
select b.id, a.s from t a left join t b on a.i = b.j and b.id > 2
select a.id, b.s from t a, t b where a.id < 3 and b.id > 6
select q.* from (values (1, 'a'), (null, 'b')) q(k, v) cross join (select 1) one
select i, s from t where i not in (select j from t)
select i, s from t where i not in (select j from t where j is not null) or id = 4
select i, s from t where n in (select i from t) and not exists (select 1 from t u where u.j = t.id + 2)
select i, 'a' from t union select j, 'a' from t union select null, null
select i, 'a' from t intersect all select i, 'a' from t where id <> 3
select i, 'a' from t except select j, 'a' from t order by 1 limit 2
select i, 'a' from t except all select 7, 'a'
with t(k, v) as (select id + 1, p from t), u as materialized (select * from t where k < 4) select * from u
select id, "S" from t as "we`ird" where "we`ird".ID < 3
"""


def listed(text):
    return [it.strip() for line in text.strip().splitlines() for it in line.split("; ")]
