<?xml version="1.0" encoding="UTF-8"?>
<gridDataServicePerform xmlns="http://ogsadai.org.uk/namespaces/2003/07/gds/types">
  <documentation>Counts the fragments, and gives a digest that changes whenever an id or a length does.</documentation>
  <digestTables name="digest">
    <tables>
      <table tableName="chromFrag"><column>id</column><column>len</column></table>
    </tables>
    <resultStream name="digests"/>
  </digestTables>
</gridDataServicePerform>
