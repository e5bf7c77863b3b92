<?xml version="1.0" encoding="UTF-8"?>
<!-- Turns any number of rows into one HTML table with numbered rows, a block of rows at a time. -->
<gridDataServicePerform xmlns="http://ogsadai.org.uk/namespaces/2003/07/gds/types">
  <sqlQueryStatement name="select">
    <expression>select id, len, motif from chromFrag where len &lt; 20000 order by len</expression>
    <webRowSetStream name="fragments"/>
  </sqlQueryStatement>
  <xslTransform name="format">
    <inputXSLT>
      <xsl:stylesheet version="1.0" xmlns:xsl="http://www.w3.org/1999/XSL/Transform" xmlns:gds="urn:gds:xslt"
                      xmlns:w="http://java.sun.com/xml/ns/jdbc" exclude-result-prefixes="w gds">
        <gds:blocks/>
        <xsl:output method="html" encoding="UTF-8"/>
        <xsl:template match="/w:webRowSet">
          <table>
            <tr><th>Row</th><xsl:apply-templates select="w:metadata/*/w:column-label"/></tr>
            <xsl:apply-templates select="w:data/w:currentRow"/>
          </table>
        </xsl:template>
        <xsl:template match="w:column-label"><th><xsl:value-of select="."/></th></xsl:template>
        <xsl:template match="w:currentRow">
          <tr>
            <th><xsl:value-of select="gds:row-number()"/></th>
            <xsl:for-each select="*"><td><xsl:value-of select="."/></td></xsl:for-each>
          </tr>
        </xsl:template>
      </xsl:stylesheet>
    </inputXSLT>
    <inputXML from="fragments"/>
    <output name="page"/>
  </xslTransform>
</gridDataServicePerform>
