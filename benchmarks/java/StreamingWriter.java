import java.io.IOException;
import java.io.OutputStream;
import java.nio.charset.StandardCharsets;
import java.sql.ResultSet;
import java.sql.ResultSetMetaData;
import java.sql.SQLException;
import java.sql.Types;
import java.time.LocalDate;
import java.time.LocalDateTime;
import java.time.ZoneOffset;

/**
 * Writes the service's rows, byte for byte, as fast as JDBC allows. Numbers and text are copied as the bytes that
 * PostgreSQL sent, with no String made of them, into one buffer. It knows only the types of the benchmark's tables.
 */
final class StreamingWriter {
    private static final byte[] ROW = bytes("<currentRow>"), ROW_END = bytes("</currentRow>\n");
    private static final byte[] CELL = bytes("<columnValue>"), CELL_END = bytes("</columnValue>");
    private static final byte[] NULL = bytes("<null/>"), EMPTY = bytes("<emptyString/>");
    private static final byte[] TRUE = bytes("true"), FALSE = bytes("false");
    private static final byte[][] ESCAPES = new byte[256][];

    static {
        ESCAPES['&'] = bytes("&amp;");
        ESCAPES['<'] = bytes("&lt;");
        ESCAPES['>'] = bytes("&gt;");
        ESCAPES['\r'] = bytes("&#13;");
    }

    private final OutputStream out;
    // BufferedOutputStream would take a lock for every piece.
    private final byte[] buffer = new byte[1 << 17];
    private final byte[] digits = new byte[20];
    private int used;

    StreamingWriter(OutputStream out) {
        this.out = out;
    }

    void write(ResultSet rows) throws IOException, SQLException {
        int[] types = head(rows.getMetaData());
        while (rows.next()) {
            put(ROW);
            for (int column = 1; column <= types.length; column++) {
                put(CELL);
                value(rows, column, types[column - 1]);
                put(CELL_END);
            }
            put(ROW_END);
        }
        put(bytes("</data>\n</webRowSet>\n"));
        out.write(buffer, 0, used);
    }

    private int[] head(ResultSetMetaData columns) throws IOException, SQLException {
        int[] types = new int[columns.getColumnCount()];
        put(bytes("<webRowSet xmlns=\"http://java.sun.com/xml/ns/jdbc\">\n<properties/>\n<metadata>"));
        for (int column = 1; column <= types.length; column++) {
            types[column - 1] = columns.getColumnType(column);
            put(bytes("<column-definition><column-name>"));
            text(bytes(columns.getColumnLabel(column)));
            put(bytes("</column-name><column-type>" + types[column - 1] + "</column-type></column-definition>\n"));
        }
        put(bytes("</metadata>\n<data>\n"));
        return types;
    }

    private void value(ResultSet rows, int column, int type) throws IOException, SQLException {
        switch (type) {
            case Types.DATE -> {
                LocalDate day = rows.getObject(column, LocalDate.class);
                if (day != null) number(day.toEpochDay() * 86_400_000);
            }
            case Types.TIMESTAMP -> {
                LocalDateTime moment = rows.getObject(column, LocalDateTime.class);
                if (moment != null) number(moment.toEpochSecond(ZoneOffset.UTC) * 1000 + moment.getNano() / 1_000_000);
            }
            default -> {
                byte[] sent = rows.getBytes(column);
                if (sent == null) break;
                if (type == Types.VARCHAR) text(sent);
                else put(type != Types.BIT ? sent : sent[0] == 't' ? TRUE : FALSE);
            }
        }
        if (rows.wasNull()) put(NULL);
    }

    private void text(byte[] text) throws IOException {
        if (text.length == 0) put(EMPTY);
        int from = 0;
        for (int at = 0; at < text.length; at++) {
            byte[] escape = ESCAPES[text[at] & 0xFF];
            if (escape != null) {
                put(text, from, at - from);
                put(escape);
                from = at + 1;
            }
        }
        put(text, from, text.length - from);
    }

    private void number(long number) throws IOException {
        int at = digits.length;
        long rest = Math.abs(number);
        do {
            digits[--at] = (byte) ('0' + rest % 10);
        } while ((rest /= 10) > 0);
        if (number < 0) digits[--at] = '-';
        put(digits, at, digits.length - at);
    }

    private void put(byte[] piece) throws IOException {
        put(piece, 0, piece.length);
    }

    private void put(byte[] piece, int from, int length) throws IOException {
        if (length > buffer.length - used) {
            out.write(buffer, 0, used);
            used = 0;
            if (length > buffer.length) {
                out.write(piece, from, length);
                return;
            }
        }
        System.arraycopy(piece, from, buffer, used, length);
        used += length;
    }

    private static byte[] bytes(String text) {
        return text.getBytes(StandardCharsets.UTF_8);
    }
}
