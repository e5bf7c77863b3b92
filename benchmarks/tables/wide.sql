-- 40,000 rows of 200 columns: a key, then eight types in turn. A seventh of each text column is NULL.
select format(
    'create table bench as select n as id, %s from generate_series(1::bigint, 40000) as n',
    string_agg(format(shapes[c % 8 + 1] || ' as c%1$s', c), ', ' order by c)
)
from generate_series(1, 199) as c,
     (select array['(n * 7919 * %1$s %% 100000)::integer',
                   'n * 2654435761 * %1$s %% 1000000007',
                   '((n + %1$s) * 2654435761 %% 1000000007)::float8 / 9973',
                   '(n * 104729 * %1$s %% 100000000 / 100.0)::numeric(12, 2)',
                   'case when (n + %1$s) %% 7 > 0 then left(md5((n * %1$s)::text), 12) end',
                   '(n + %1$s) %% 3 = 0',
                   'date ''1990-01-01'' + ((n * 13 + %1$s) %% 12000)::integer',
                   'timestamp ''2020-01-01'' + n * 97003 * %1$s %% 126230400000 * interval ''1 ms''']) as kinds (shapes)
\gexec
alter table bench add primary key (id);
