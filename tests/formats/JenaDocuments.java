import java.io.OutputStream;
import java.nio.file.Files;
import java.nio.file.Path;
import org.apache.jena.riot.Lang;
import org.apache.jena.riot.RDFDataMgr;
import org.apache.jena.riot.RDFParser;

/** Parses each file after the first argument, the base IRI, and writes FILE.nq. */
public class JenaDocuments {
    public static void main(String[] arguments) throws Exception {
        for (int index = 1; index < arguments.length; index++) {
            var dataset = RDFParser.source(arguments[index]).base(arguments[0]).toDatasetGraph();
            try (OutputStream output = Files.newOutputStream(Path.of(arguments[index] + ".nq"))) {
                RDFDataMgr.write(output, dataset, Lang.NQUADS);
            }
        }
    }
}
