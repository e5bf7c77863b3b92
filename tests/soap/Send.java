import java.io.ByteArrayInputStream;
import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpRequest.BodyPublishers;
import java.net.http.HttpResponse.BodyHandlers;

/** Sends each METHOD URL BODY with a default HttpClient, which asks for h2c. A PUT is sent in chunks. */
public class Send {
    public static void main(String[] arguments) throws Exception {
        HttpClient client = HttpClient.newHttpClient();
        for (int at = 0; at < arguments.length; at += 3) {
            byte[] body = arguments[at + 2].getBytes("UTF-8");
            var publisher = arguments[at].equals("PUT")
                    ? BodyPublishers.ofInputStream(() -> new ByteArrayInputStream(body))
                    : BodyPublishers.ofByteArray(body);
            var request = HttpRequest.newBuilder(URI.create(arguments[at + 1])).method(arguments[at], publisher);
            var response = client.send(request.header("Content-Type", "text/xml").build(), BodyHandlers.ofString());
            System.out.println(response.statusCode());
        }
    }
}
