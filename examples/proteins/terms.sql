-- For MariaDB. Which protein has which term is invented.
create table proteinTerm (proteinId varchar(10), termId varchar(10), primary key (proteinId, termId));
insert into proteinTerm values
  ('X0001', 'GO:0005942'),
  ('X0001', 'GO:0005737'),
  ('X0002', 'GO:0005634'),
  ('X0003', 'GO:0005942'),
  ('X0004', 'GO:0005737'),
  ('X0005', 'GO:0005942'),
  ('X0005', 'GO:0005634'),
  ('X0006', 'GO:0005942'),
  ('X0007', 'GO:0005942'),
  ('X0008', 'GO:0005634'),
  ('X0009', 'GO:0005737'),
  ('X0010', 'GO:0005634'),
  ('X0011', 'GO:0005942'),
  ('X0012', 'GO:0005737');
grant select on proteinTerm to reader;
