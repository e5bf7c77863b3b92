import org.apache.axis.wsdl.toJava.Emitter;

/** Generates stubs from each WSDL, as WSDL2Java does but in one process. */
public class Generate {
  public static void main(String[] urls) throws Exception {
    for (int i = 0; i < urls.length; i++) {
      var emitter = new Emitter();
      emitter.setNowrap(true);
      emitter.setWrapArrays(true);
      emitter.setPackageName("stubs" + i);
      emitter.run(urls[i]);
    }
  }
}
