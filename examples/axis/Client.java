// The main job with the stubs that Apache Axis 1.4 generates from the WSDL.
//
// make -C examples/axis [SITE=URL]

import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.PrintStream;
import java.io.StringReader;
import java.net.URL;
import java.nio.file.*;
import java.util.Base64;
import org.apache.axis.client.Stub;
import org.apache.axis.message.MessageElement;
import org.apache.axis.utils.XMLUtils;
import org.w3c.dom.Element;
import org.xml.sax.InputSource;
import stubs.*;

public class Client {
  static final String SEARCH = """
    <queryRegistry xmlns='http://ogsadai.org.uk/namespaces/2003/07/gds'><table>chromFrag</table></queryRegistry>""";
  // The rows come in base64, because several SOAP libraries trim text or drop parts of it.
  static final String QUERY = """
    <gridDataServicePerform xmlns='http://ogsadai.org.uk/namespaces/2003/07/gds/types'>
      <sqlQueryStatement name='short'>
        <sqlParameter position='1'>2000</sqlParameter>
        <expression>select id, motif, round(len * 0.00034, 2) as µm from chromFrag where len &lt; ? order by id</expression>
        <csvStream name='rows' encoding='base64'/>
      </sqlQueryStatement>
    </gridDataServicePerform>""";
  static final String LARGE = """
    <gridDataServicePerform xmlns='http://ogsadai.org.uk/namespaces/2003/07/gds/types'>
      <sqlQueryStatement name='large'>
        <expression>select * from chromFrag a join chromFrag b using (chromosome) where chromosome = 1</expression>
        <csvStream name='rows'/>
      </sqlQueryStatement>
      <outputStream name='pairs'><fromLocal from='rows'/></outputStream>
    </gridDataServicePerform>""";
  static final String WRONG = """
    <gridDataServicePerform xmlns='http://ogsadai.org.uk/namespaces/2003/07/gds/types'>
      <sqlQueryStatement name='wrong'>
        <expression>select * from toads</expression>
        <csvStream name='rows'/>
      </sqlQueryStatement>
    </gridDataServicePerform>""";

  static final PrintStream out = new PrintStream(System.out, true, UTF_8);

  public static void main(String[] arguments) throws Exception {
    var site = arguments[0].replaceAll("/$", "");
    var address = new URL(site + "/ogsa/services/ogsadai/DAIServiceGroupRegistry");
    var registry = signedIn(new DAIServiceGroupRegistryBindingStub(address, null));
    var entries = registry.findServiceData(new FindServiceData(new ExtensibilityType(any(SEARCH))));
    var handle = text(entries.getResult().get_any()[0], "memberServiceLocator", "handle");
    if (handle.isEmpty()) {
      throw new Exception("No resource that you may read has the table chromFrag. Is GDS_TOKEN set?");
    }
    out.println("Factory: " + handle);

    var factory = signedIn(new GDSFactoryBindingStub(new URL(handle), null));
    var created = factory.createService(new CreateService());
    var session = signedIn(new GDSBindingStub(new URL(created.getLocator().getHandle(0).toString()), null));
    try {
      var rows = text(session.perform(new Perform(any(QUERY))).get_any()[0], "result");
      out.print(new String(Base64.getDecoder().decode(rows), UTF_8));

      session.perform(new Perform(any(LARGE)));
      download(session, "pairs", Path.of("pairs.csv"));

      try {
        session.perform(new Perform(any(WRONG)));
      } catch (FaultType fault) {
        var message = text(fault.getExtension().get_any()[0], "message");
        out.println("Fault " + fault.getFaultcode().get_value() + ": " + message);
      }
    } finally {
      session.destroy(new Destroy());
    }
    out.println("Destroyed the session");
  }

  // Blocks may end inside a character, and only `end` says that there are no more.
  static void download(GDSPortType session, String stream, Path path) throws Exception {
    var part = Path.of(stream + ".part");
    EndType end = null;
    try (var file = Files.newOutputStream(part)) {
      for (long number = 1; end == null; number++) {
        var reply = session.getBlock(new GetBlock(stream, number, null));
        if (reply.getBlock() != null) file.write(reply.getBlock(0).get_value());
        end = reply.getEnd();
      }
    }
    if (Files.size(part) != end.getBytes()) throw new Exception("The result is not whole.");
    Files.move(part, path, StandardCopyOption.REPLACE_EXISTING);
    out.println("Saved " + path + ": " + end.getBytes() + " bytes in " + end.getBlocks() + " blocks");
  }

  // The token is the password of HTTP Basic, whose user name is ignored.
  static <T extends Stub> T signedIn(T stub) {
    var token = System.getenv().getOrDefault("GDS_TOKEN", "");
    if (!token.isEmpty()) {
      stub.setUsername("token");
      stub.setPassword(token);
    }
    return stub;
  }

  static MessageElement[] any(String xml) throws Exception {
    var root = XMLUtils.newDocument(new InputSource(new StringReader(xml))).getDocumentElement();
    return new MessageElement[] {new MessageElement(root)};
  }

  // The text of the first element on that path of local names, or "".
  static String text(MessageElement parent, String... path) throws Exception {
    Element node = parent.getAsDOM();
    for (var name : path) {
      if ((node = (Element) node.getElementsByTagNameNS("*", name).item(0)) == null) return "";
    }
    return node.getTextContent();
  }
}
