-- 100,000 rows, each a title and about 1,400 bytes of prose with commas, quotes, line ends, markup and other scripts.
create table bench as
select n as id,
       'Report ' || n || ': ' || left(md5(n::text), 20) as title,
       (select string_agg(words[('x' || left(md5(n || '/' || w), 6))::bit(24)::integer % cardinality(words) + 1], ' ')
        from generate_series(1, 10 + n % 21) as w) as body
from generate_series(1::bigint, 100000) as n,
     (select array['The samples were taken at dawn from the northern shore of the lake and kept on ice.',
                   'Each was weighed, measured, photographed and released within the hour.',
                   'No difference between the two sites could be shown at this size of sample.',
                   'The warden called the season "the wettest that anyone here remembers".',
                   E'A second visit is planned for the spring.\nThe permit has been renewed.',
                   'Counts fell where pH < 5.5 & nitrate > 10 mg/l, as in the earlier survey.',
                   'Material is held in Zürich and São Paulo, with copies of the notes in 東京.',
                   'Sequencing followed the usual protocol with two changes that are set out below.',
                   'Water temperature rose steadily through the month and then fell sharply.',
                   'Thanks are due to the volunteers who carried the equipment up the valley.']) as prose (words);
alter table bench add primary key (id);
