import java.io.BufferedReader;
import java.io.BufferedWriter;
import java.io.InputStreamReader;
import java.io.OutputStream;
import java.io.OutputStreamWriter;
import java.io.Writer;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.net.Socket;
import java.nio.charset.StandardCharsets;
import java.sql.Connection;
import java.sql.DriverManager;
import java.sql.PreparedStatement;
import java.sql.ResultSet;
import javax.sql.rowset.RowSetProvider;
import javax.sql.rowset.WebRowSet;

/**
 * Serves one query as WebRowSet on loopback, so that neither start-up nor cold code counts against Java.
 * Arguments: "streaming" or "jdk", a JDBC URL, the query. Prints its port.
 */
public final class RowSetServer {
    public static void main(String[] arguments) throws Exception {
        try (Connection database = DriverManager.getConnection(arguments[1]);
                PreparedStatement query = database.prepareStatement(arguments[2]);
                ServerSocket listener = new ServerSocket(0, 1, InetAddress.getByName("127.0.0.1"))) {
            // The driver streams only within a transaction, and with a fetch size.
            database.setAutoCommit(false);
            query.setFetchSize(Math.max(1000, 40_000 / query.getMetaData().getColumnCount()));
            System.out.println(listener.getLocalPort());
            while (true) {
                try (Socket caller = listener.accept(); ResultSet rows = query.executeQuery()) {
                    answer(caller, rows, arguments[0].equals("streaming"));
                }
                database.rollback();
            }
        }
    }

    private static void answer(Socket caller, ResultSet rows, boolean streaming) throws Exception {
        BufferedReader request = new BufferedReader(new InputStreamReader(caller.getInputStream()));
        while (!request.readLine().isEmpty()) {
            // Every request gets the same answer.
        }
        OutputStream reply = caller.getOutputStream();
        reply.write("HTTP/1.0 200 OK\r\nContent-Type: application/xml\r\n\r\n".getBytes(StandardCharsets.UTF_8));
        if (streaming) {
            new StreamingWriter(reply).write(rows);
            return;
        }
        try (WebRowSet rowSet = RowSetProvider.newFactory().createWebRowSet()) {
            Writer text = new BufferedWriter(new OutputStreamWriter(reply, StandardCharsets.UTF_8), 1 << 16) {
                @Override
                public void flush() {
                    // The JDK flushes after every row, which would cost it a packet each.
                }
            };
            rowSet.writeXml(rows, text);
            text.close();
        }
    }
}
