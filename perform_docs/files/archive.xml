<gridDataServicePerform xmlns="http://ogsadai.org.uk/namespaces/2003/07/gds/types">
  <documentation>Packs a directory into a tar archive, and unpacks that somewhere else.</documentation>
  <readFiles name="pack">
    <path>notes</path>
    <output name="tar"/>
  </readFiles>
  <writeFiles name="unpack">
    <path>backup</path>
    <archive from="tar"/>
  </writeFiles>
</gridDataServicePerform>
