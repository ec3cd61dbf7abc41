import com.google.gson.JsonArray;
import com.google.gson.JsonElement;
import com.google.gson.JsonNull;
import com.google.gson.JsonParser;
import java.io.IOException;
import java.io.InputStream;
import java.io.OutputStream;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import org.apache.jena.datatypes.TypeMapper;
import org.apache.jena.graph.Node;
import org.apache.jena.graph.NodeFactory;
import org.apache.jena.graph.Triple;
import org.apache.jena.query.Dataset;
import org.apache.jena.query.DatasetFactory;
import org.apache.jena.query.TxnType;
import org.apache.jena.rdf.model.Model;
import org.apache.jena.rdfpatch.RDFChanges;
import org.apache.jena.rdfpatch.RDFPatchOps;
import org.apache.jena.rdfpatch.binary.RDFChangesWriterBinary;
import org.apache.jena.rdfpatch.binary.RDFPatchReaderBinary;
import org.apache.jena.rdfpatch.changes.RDFChangesApply;
import org.apache.jena.rdfpatch.text.RDFPatchReaderText;
import org.apache.jena.riot.Lang;
import org.apache.jena.riot.RDFParser;
import org.apache.jena.sparql.core.DatasetGraph;
import org.apache.jena.sparql.core.DatasetGraphFactory;
import org.apache.jena.sys.JenaSystem;

/**
 * Jena's patch readers, writers and logged dataset, driven by events as JSON.
 *
 * <p>read PATCH EVENTS | write EVENTS PATCH | log EVENTS BASE POLICY QUADS. Several commands may
 * follow each other. A patch named *.trp is binary.
 */
public class JenaPatches {
    public static void main(String[] arguments) throws Exception {
        JenaSystem.init();
        var rest = List.of(arguments).iterator();
        while (rest.hasNext()) {
            switch (rest.next()) {
                case "read" -> read(Path.of(rest.next()), Path.of(rest.next()));
                case "write" -> write(load(rest.next()), Path.of(rest.next()));
                case "log" -> log(load(rest.next()), rest.next(), rest.next(), rest.next());
                default -> throw new IllegalArgumentException("unknown command");
            }
        }
    }

    static void read(Path patch, Path events) throws IOException {
        var notes = new Notes();
        try (InputStream in = Files.newInputStream(patch)) {
            if (isBinary(patch)) RDFPatchReaderBinary.read(in, notes);
            else new RDFPatchReaderText(in).apply(notes);
        }
        Files.writeString(events, notes.events.toString());
    }

    static void write(JsonArray events, Path patch) throws IOException {
        try (OutputStream out = Files.newOutputStream(patch)) {
            if (isBinary(patch)) RDFChangesWriterBinary.writeBinary(out, to -> play(events, to));
            else play(events, RDFPatchOps.textWriter(out));
        }
    }

    /** Each element of `runs` is one life of a logged dataset; its data outlives the restarts. */
    static void log(JsonArray runs, String base, String policy, String quads) throws Exception {
        String description = """
            PREFIX patch: <http://jena.apache.org/rdf-patch#>
            PREFIX ja: <http://jena.hpl.hp.com/2005/11/Assembler#>
            <urn:logged> a patch:LoggedDataset ; patch:log "%s" ; patch:logPolicy "%s" ;
                ja:dataset [ a ja:MemoryDataset ] .
            """.formatted(base, policy);
        DatasetGraph kept = DatasetGraphFactory.createTxnMem();
        for (JsonElement run : runs) {
            Model model = RDFParser.fromString(description, Lang.TTL).toModel();
            Dataset dataset = DatasetFactory.assemble(model.getResource("urn:logged"));
            var logged = (org.apache.jena.sparql.core.DatasetGraphWrapper) dataset.asDatasetGraph();
            DatasetGraph unlogged = logged.getWrapped();
            unlogged.addAll(kept);
            play(run.getAsJsonArray(), new RDFChangesApply(logged));
            kept = unlogged;
        }
        var notes = new Notes();
        kept.begin(TxnType.READ);
        kept.find().forEachRemaining(quad -> notes.add(
            quad.isDefaultGraph() ? null : quad.getGraph(),
            quad.getSubject(), quad.getPredicate(), quad.getObject()));
        Files.writeString(Path.of(quads), notes.events.toString());
    }

    static void play(JsonArray events, RDFChanges sink) {
        sink.start();
        for (JsonElement each : events) {
            JsonArray e = each.getAsJsonArray();
            switch (text(e, 0)) {
                case "H" -> sink.header(text(e, 1), node(e, 2));
                case "TX" -> sink.txnBegin();
                case "TC" -> sink.txnCommit();
                case "TA" -> sink.txnAbort();
                case "Z" -> sink.segment();
                case "PA" -> sink.addPrefix(node(e, 3), text(e, 1), text(e, 2));
                case "PD" -> sink.deletePrefix(node(e, 2), text(e, 1));
                case "A" -> sink.add(node(e, 4), node(e, 1), node(e, 2), node(e, 3));
                default -> sink.delete(node(e, 4), node(e, 1), node(e, 2), node(e, 3));
            }
        }
        sink.finish();
    }

    static class Notes implements RDFChanges {
        final JsonArray events = new JsonArray();

        public void header(String field, Node value) { events.add(array("H", field, value)); }
        public void add(Node g, Node s, Node p, Node o) { events.add(array("A", s, p, o, g)); }
        public void delete(Node g, Node s, Node p, Node o) { events.add(array("D", s, p, o, g)); }
        public void addPrefix(Node g, String name, String iri) { events.add(array("PA", name, iri, g)); }
        public void deletePrefix(Node g, String name) { events.add(array("PD", name, g)); }
        public void txnBegin() { events.add(array("TX")); }
        public void txnCommit() { events.add(array("TC")); }
        public void txnAbort() { events.add(array("TA")); }
        public void segment() { events.add(array("Z")); }
        public void start() {}
        public void finish() {}
    }

    static Node node(JsonArray holder, int index) {
        if (holder.get(index).isJsonNull()) return null;
        JsonArray t = holder.get(index).getAsJsonArray();
        return switch (text(t, 0)) {
            case "iri" -> NodeFactory.createURI(text(t, 1));
            case "blank" -> NodeFactory.createBlankNode(text(t, 1));
            case "triple" -> NodeFactory.createTripleTerm(node(t, 1), node(t, 2), node(t, 3));
            case "language" -> NodeFactory.createLiteralLang(text(t, 1), text(t, 2));
            case "direction" -> NodeFactory.createLiteralDirLang(text(t, 1), text(t, 2), text(t, 3));
            default -> NodeFactory.createLiteralDT(
                text(t, 1), TypeMapper.getInstance().getSafeTypeByName(text(t, 2)));
        };
    }

    static JsonElement json(Node node) {
        if (node == null) return JsonNull.INSTANCE;
        if (node.isURI()) return array("iri", node.getURI());
        if (node.isBlank()) return array("blank", node.getBlankNodeLabel());
        if (node.isTripleTerm()) {
            Triple triple = node.getTriple();
            return array("triple", triple.getSubject(), triple.getPredicate(), triple.getObject());
        }
        String lexical = node.getLiteralLexicalForm(), language = node.getLiteralLanguage();
        if (language.isEmpty()) return array("typed", lexical, node.getLiteralDatatypeURI());
        if (node.getLiteralBaseDirection() == null) return array("language", lexical, language);
        return array("direction", lexical, language, node.getLiteralBaseDirection().direction());
    }

    static JsonArray array(Object... parts) {
        var array = new JsonArray();
        for (Object part : parts) {
            if (part instanceof String text) array.add(text);
            else array.add(json((Node) part));
        }
        return array;
    }

    static String text(JsonArray holder, int index) {
        return holder.get(index).getAsString();
    }

    static JsonArray load(String path) throws IOException {
        return JsonParser.parseString(Files.readString(Path.of(path))).getAsJsonArray();
    }

    static boolean isBinary(Path patch) {
        return patch.toString().endsWith(".trp");
    }
}
