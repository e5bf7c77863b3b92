-- A million rows of eight common types, the same on every run. Of the notes, a twentieth are NULL, a tenth hold
-- markup, and a tenth are not ASCII.
create table bench as
select n as id,
       (n * 7919 % 100000)::integer as qty,
       (n * 2654435761 % 1000000007)::float8 / 9973 as score,
       (n * 104729 % 100000000 / 100.0)::numeric(12, 2) as price,
       'c' || to_char(n * 31 % 50000, 'FM0000000') as code,
       left(opening || md5(n::text) || ' ' || md5((-n)::text), 60) as note,
       date '1990-01-01' + (n * 13 % 12000)::integer as day,
       timestamp '2020-01-01' + n * 97003 % 126230400000 * interval '1 ms' as ts
from generate_series(1::bigint, 1000000) as n,
     lateral (select case n % 20 when 0 then null
                                 when 3 then 'R&D <b> x>y '
                                 when 7 then 'Zürich café '
                                 when 13 then 'a<b & c>d '
                                 when 17 then '東京 Ελλάδα '
                                 else '' end) as kind (opening);
alter table bench add primary key (id);
