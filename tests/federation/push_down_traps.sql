-- Queries that chance seldom writes, one a line. {u} stands for the table `u` of each kind of source.

-- MariaDB remembers a subquery's answer by the outer values, which it compares by their collation.
select id from {u} o where not exists (select 1 from {u} i where i.id = 3 + 0 * i.m and i.s = o.s)
select id from {u} o where (select count(*) from {u} i where i.id = o.m and o.s like 'a') = 0
select id from {u} o where not exists (select 1 from {u} i where i.id = o.m and o.v in ('a', 'a\'))

-- DuckDB gives both bounds, or a whole list, one type.
select id from {u} where f between 0e0 and 0.1
select id from {u} where f in (0.1, 2e0)
select count(*) from {u} where f = 0.1

-- A label hides a column in ORDER BY, and a column hides a label elsewhere.
select -id as m from {u} order by m limit 3
select id, n as m from {u} order by m + 0, id limit 3
select m, count(*) as n from {u} group by m having max(n) > 2 order by n, m limit 2
select year(d) as d, count(*) from {u} group by d order by all
select m as id, count(*) from {u} group by m having count(id) > 1 order by id desc limit 2

-- No rows, and conditions without columns.
select count(*), sum(x), avg(m), min(s), max(d) from {u} where id < 0
select count(*), sum(m) from {u} where 1 = 0
select m, count(*) from {u} where id < 0 group by m
select count(*) from {u} having count(*) < 0
select distinct 1 from {u} where id < 0
select count(*) from {u} a, {u} b where a.id < 0

-- Sums past 64 bits, long texts, and characters outside the first plane.
select sum(big), avg(big), sum(k) from {u} where big > 0
select id from {u} where v like 'z%' order by v, id limit 1
select count(distinct v), count(distinct s), min(v), max(v), min(s), max(s) from {u}
select v, count(*) from {u} where v > 'zzzzz' or v < 'b' group by v order by v desc limit 5

-- Counts of some rows.
select m, count(*) filter (where s > 'a'), count(n) filter (x < 2) + 1, count(distinct s) filter (m = 1) from {u} group by m
select min(n) filter (where m = 1), count(*) filter (where d is null) as c, count(*) from {u} where id > 2
select sum(n) filter (where m = 1), count(*) filter (where upper(s) = 'A') from {u}
select m as n from {u} group by m having count(*) filter (where n > 1) > 1 order by count(*) filter (where n = 0), m

-- Dates that are cut short.
select date_trunc('quarter', d), date_trunc('year', d) as y, count(*) from {u} where d < '9999-01-01' group by all
select a.d::date as "on", date_trunc('month', a.d), count(*) + 1 from {u} a where d < '9999-01-01' group by 1, 2
select id from {u} where date_trunc('month', d) = '2020-02-01' or cast(d as date) > '2021-01-01'

-- A limit or a grouping below a join, and a condition above a limit.
select count(*), sum(b.m) from (select * from {u} order by id desc limit 5) a join {u} b on a.m = b.id
select id from (select id, m from {u} order by id limit 6) where m = 1
select a.id from {u} a left join lite.t b on a.m = b.m order by a.id limit 7
select b.m, count(*), count(a.id), sum(a.x) from lite.t b left join {u} a on a.m = b.id group by b.m
select b.s, count(*), avg(a.x), count(distinct a.s) from {u} a join maria.t b on a.m = b.m group by b.s
select m, count(*) from {u} a left join {u} b using (m) where b.id is null or a.id < 3 group by m
select * from (select m, count(*) as n from {u} group by m order by n, m limit 2) join pg.t using (m) where t.id < 5
select id from {u} where n not in (select m from {u} where id > 20)
