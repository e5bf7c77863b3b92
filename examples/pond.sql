-- The database of the tutorials. Its rows are invented.
create table sightings (id integer primary key, pond text not null, species text not null, day date, frogs integer);
insert into sightings values
    (1, 'Mill', 'Rana temporaria', '2024-03-02', 12),
    (2, 'Mill', 'Bufo bufo', '2024-03-09', 4),
    (3, 'Quarry', 'Rana temporaria', '2024-03-10', 31),
    (4, 'Quarry', 'Epidalea calamita', '2024-04-21', 2),
    (5, 'Heath', 'Rana temporaria', '2024-03-16', null);

create table locations (pond text primary key, latitude numeric, longitude numeric);
insert into locations values ('Mill', 55.9012, -3.2519), ('Quarry', 55.9234, -3.1873), ('Heath', 55.8761, -3.2044);

create table volunteers (name text primary key, phone text);
insert into volunteers values ('Olive', '01632 960001');
