import java.io.*;
import java.net.URI;
import java.net.http.*;
import org.apache.jena.atlas.io.AWriter;
import org.apache.jena.atlas.io.IO;
import org.apache.jena.graph.Node;
import org.apache.jena.rdfpatch.changes.RDFChangesWrapper;
import org.apache.jena.rdfpatch.changes.RDFChangesWriteUpdate;
import org.apache.jena.rdfpatch.text.RDFPatchReaderText;
import org.apache.jena.sys.JenaSystem;

/**
 * Jena's RDFChangesWriteUpdate as its users would drive it. Prints the seconds, less start-up.
 * Arguments: PATCH, or PATCH UPDATE_URL ROWS_PER_REQUEST. With no URL the text is thrown away.
 */
public class JenaUpdates {
    public static void main(String[] arguments) throws Exception {
        JenaSystem.init();
        HttpClient client = HttpClient.newBuilder().version(HttpClient.Version.HTTP_1_1).build();
        long started = System.nanoTime();
        try (InputStream patch = new BufferedInputStream(new FileInputStream(arguments[0]))) {
            if (arguments.length == 1) {
                AWriter out = IO.wrapUTF8(new BufferedOutputStream(OutputStream.nullOutputStream()));
                new RDFPatchReaderText(patch).apply(new RDFChangesWriteUpdate(out));
                out.flush();
            } else {
                ByteArrayOutputStream body = new ByteArrayOutputStream();
                Poster poster = new Poster(client, arguments, body, IO.wrapUTF8(body));
                new RDFPatchReaderText(patch).apply(poster);
                poster.post();
            }
        }
        System.out.println((System.nanoTime() - started) / 1e9);
    }

    static class Poster extends RDFChangesWrapper {
        final HttpClient client;
        final URI url;
        final int rowsPerRequest;
        final ByteArrayOutputStream body;
        final AWriter out;
        int rows;

        Poster(HttpClient client, String[] arguments, ByteArrayOutputStream body, AWriter out) {
            super(new RDFChangesWriteUpdate(out));
            this.client = client;
            this.url = URI.create(arguments[1]);
            this.rowsPerRequest = Integer.parseInt(arguments[2]);
            this.body = body;
            this.out = out;
        }

        @Override
        public void add(Node g, Node s, Node p, Node o) {
            rows++;
            super.add(g, s, p, o);
        }

        @Override
        public void delete(Node g, Node s, Node p, Node o) {
            rows++;
            super.delete(g, s, p, o);
        }

        @Override
        public void txnCommit() {
            super.txnCommit();
            if (rows >= rowsPerRequest) post();
        }

        void post() {
            if (rows == 0) return;
            out.flush();
            HttpRequest request = HttpRequest.newBuilder(url)
                .header("Content-Type", "application/sparql-update")
                .POST(HttpRequest.BodyPublishers.ofByteArray(body.toByteArray()))
                .build();
            try {
                HttpResponse<String> response = client.send(request, HttpResponse.BodyHandlers.ofString());
                if (response.statusCode() >= 300) throw new IOException(response.body());
            } catch (IOException | InterruptedException error) {
                throw new RuntimeException(error);
            }
            body.reset();
            rows = 0;
        }
    }
}
