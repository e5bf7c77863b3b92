<gridDataServicePerform xmlns="http://ogsadai.org.uk/namespaces/2003/07/gds/types">
  <documentation>Renames a directory, and starts a new one with a copy of one file. It all takes effect together.</documentation>
  <moveFile name="move">
    <path>notes</path>
    <to>old</to>
  </moveFile>
  <makeDirectory name="make">
    <path>new</path>
  </makeDirectory>
  <copyFile name="copy">
    <path>old/pond.txt</path>
    <to>new/pond.txt</to>
  </copyFile>
  <statFile name="stat">
    <path>notes</path>
    <csvStream name="left"/>
  </statFile>
</gridDataServicePerform>
