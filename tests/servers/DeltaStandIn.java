import static java.nio.charset.StandardCharsets.UTF_8;

import com.sun.net.httpserver.HttpExchange;
import com.sun.net.httpserver.HttpServer;
import java.io.ByteArrayInputStream;
import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.net.InetSocketAddress;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.StandardCopyOption;
import java.time.Instant;
import java.util.ArrayList;
import java.util.List;
import java.util.Objects;
import java.util.Optional;
import java.util.UUID;
import java.util.function.Function;
import org.apache.jena.atlas.json.JSON;
import org.apache.jena.atlas.json.JsonArray;
import org.apache.jena.atlas.json.JsonObject;
import org.apache.jena.atlas.json.JsonString;
import org.apache.jena.atlas.json.JsonValue;
import org.apache.jena.graph.Node;
import org.apache.jena.rdfpatch.RDFPatch;
import org.apache.jena.rdfpatch.RDFPatchOps;
import org.apache.jena.sys.JenaSystem;

/** Answers as an RDF Delta server with a file store does. Arguments: host, port. */
public class DeltaStandIn {
    private static final Path ROOT = Path.of("data");
    private static final List<Log> LOGS = new ArrayList<>();

    private record Response(int status, String type, byte[] body) {
        static Response json(int status, String type, JsonValue value) {
            return new Response(status, type, JSON.toString(value).getBytes(UTF_8));
        }

        /** Delta sends its RPC responses without a Content-Type. */
        static Response rpc(JsonValue value) {
            return json(200, null, value);
        }

        static Response error(int status, String text) {
            String page = "<html><body><h2>HTTP ERROR %d %s</h2></body></html>\n"
                    .formatted(status, text.replace("&", "&amp;").replace("<", "&lt;"));
            return new Response(status, "text/html;charset=utf-8", page.getBytes(UTF_8));
        }
    }

    private record Log(UUID id, String name, String uri, List<UUID> patches) {
        Path file(int version) {
            return ROOT.resolve(name).resolve("patch-%04d".formatted(version));
        }

        UUID head() {
            return patches.isEmpty() ? null : patches.get(patches.size() - 1);
        }

        JsonObject description() {
            JsonObject result = object("id", "id:" + id);
            result.put("name", name);
            if (uri != null) {
                result.put("uri", uri);
            }
            return result;
        }

        JsonObject info() {
            JsonObject result = description();
            result.put("min_version", Math.min(1, patches.size()));
            result.put("max_version", patches.size());
            result.put("latest", head() == null ? "" : "id:" + head());
            return result;
        }
    }

    public static void main(String[] arguments) throws IOException {
        // Otherwise each response waits 40 ms for an acknowledgement.
        System.setProperty("sun.net.httpserver.nodelay", "true");
        JenaSystem.init();
        try (var directories = Files.newDirectoryStream(Files.createDirectories(ROOT))) {
            for (Path directory : directories) {
                load(directory);
            }
        }
        var address = new InetSocketAddress(arguments[0], Integer.parseInt(arguments[1]));
        // With no executor, one thread answers every request, so nothing needs a lock.
        HttpServer server = HttpServer.create(address, 0);
        server.createContext("/", DeltaStandIn::answer);
        server.start();
    }

    private static void load(Path directory) throws IOException {
        if (Files.exists(directory.resolve("disabled"))) {
            return;
        }
        JsonObject source = JSON.read(directory.resolve("source.cfg").toString());
        UUID id = uuid(field(source, "id"));
        var log = new Log(id, field(source, "name"), field(source, "uri"), new ArrayList<>());
        for (int version = 1; Files.exists(log.file(version)); version++) {
            try (var in = Files.newInputStream(log.file(version))) {
                log.patches.add(uuid(RDFPatchOps.readHeader(in).getId()));
            }
        }
        LOGS.add(log);
    }

    private static void answer(HttpExchange exchange) throws IOException {
        Response response;
        try {
            response = route(exchange);
        } catch (RuntimeException error) {
            response = Response.error(500, error.toString());
        }
        try (exchange) {
            if (response.type != null) {
                exchange.getResponseHeaders().set("Content-Type", response.type);
            }
            exchange.sendResponseHeaders(response.status, response.body.length);
            exchange.getResponseBody().write(response.body);
        }
    }

    private static Response route(HttpExchange exchange) throws IOException {
        String path = exchange.getRequestURI().getPath();
        byte[] body = exchange.getRequestBody().readAllBytes();
        if (path.equals("/") || path.equals("/$/ping")) {
            return Response.json(200, "application/json", object("value", Instant.now().toString()));
        }
        if (path.equals("/$/rpc")) {
            return rpc(JSON.parse(new String(body, UTF_8)));
        }
        String[] segments = path.substring(1).split("/", 2);
        Log log = find(segments[0], Log::name).or(() -> find(segments[0], Log::id)).orElse(null);
        if (log == null) {
            return Response.error(404, "No such patch log: " + segments[0]);
        }
        if (!exchange.getRequestMethod().equals("GET")) {
            return append(log, body);
        }
        String query = Objects.toString(exchange.getRequestURI().getQuery(), "");
        String version = segments.length == 2 ? segments[1] : query.replaceFirst("^version=", "");
        return version.matches("\\d{1,9}")
                ? fetch(log, Integer.parseInt(version))
                : Response.error(400, "No version, no patch id");
    }

    private static Response fetch(Log log, int version) throws IOException {
        if (version < 1 || version > log.patches.size()) {
            return Response.error(404, "Patch not found: version=" + version);
        }
        return new Response(200, "application/rdf-patch", Files.readAllBytes(log.file(version)));
    }

    private static Response append(Log log, byte[] body) throws IOException {
        RDFPatch patch = RDFPatchOps.read(new ByteArrayInputStream(body));
        UUID id = uuid(patch.getId());
        if (id == null) {
            return Response.error(400, "Patch: No id");
        }
        // The head's id again is a retry, which succeeds without a second copy.
        if (!id.equals(log.head())) {
            if (!Objects.equals(uuid(patch.getPrevious()), log.head())) {
                JsonObject conflict = object("error", "patch-conflict");
                conflict.put("log_info", log.info());
                return Response.json(400, "application/json", conflict);
            }
            var text = new ByteArrayOutputStream();
            RDFPatchOps.write(text, patch);
            int version = log.patches.size() + 1;
            Path partial = log.file(version).resolveSibling("tmp-%04d".formatted(version));
            Files.write(partial, text.toByteArray());
            Files.move(partial, log.file(version), StandardCopyOption.ATOMIC_MOVE);
            log.patches.add(id);
        }
        int version = log.patches.size();
        JsonObject result = object("location", "/" + log.name + "?version=ver:" + version);
        result.put("version", version);
        return Response.json(200, "application/json", result);
    }

    private static Response rpc(JsonObject request) throws IOException {
        if (!request.keys().containsAll(List.of("operation", "opid", "arg"))) {
            return Response.error(400, "Missing field: operation, opid or arg");
        }
        JsonObject argument = request.getObj("arg");
        String id = field(argument, "datasource");
        Optional<Log> byId = id == null ? Optional.empty() : find(uuid(id).toString(), Log::id);
        return switch (field(request, "operation")) {
            case "ping" -> Response.rpc(object("value", Instant.now().toString()));
            case "list_datasource" -> list(log -> new JsonString(log.id.toString()));
            case "list_descriptions" -> list(Log::description);
            case "list_log_info" -> list(Log::info);
            case "describe_datasource" -> Response.rpc(byId
                    .or(() -> find(field(argument, "name"), Log::name))
                    .or(() -> find(field(argument, "uri"), Log::uri))
                    .map(Log::description)
                    .orElseGet(JsonObject::new));
            case "describe_log" -> byId.map(log -> Response.rpc(log.info()))
                    .orElse(Response.error(404, "No such data source: " + id));
            case "create_datasource" -> create(field(argument, "name"), field(argument, "uri"));
            case "remove_datasource" -> remove(byId);
            default -> Response.error(400, "Unknown operation");
        };
    }

    private static Response create(String name, String uri) throws IOException {
        if (!name.matches("[\\w$][\\w.$-]*")) {
            return Response.error(500, "Not a valid data source name: " + name);
        }
        if (find(name, Log::name).isPresent()) {
            return Response.error(400, "DataSource with name '" + name + "' already exists");
        }
        var log = new Log(UUID.randomUUID(), name, uri, new ArrayList<>());
        JsonObject source = log.description();
        source.put("log_type", "file");
        Path directory = Files.createDirectory(ROOT.resolve(name));
        Files.writeString(directory.resolve("source.cfg"), JSON.toString(source));
        LOGS.add(log);
        return Response.rpc(object("id", log.id.toString()));
    }

    private static Response remove(Optional<Log> log) throws IOException {
        if (log.isPresent()) {
            Path retired = ROOT.resolve(log.get().name + "-deleted-" + log.get().id);
            Files.move(ROOT.resolve(log.get().name), retired);
            Files.createFile(retired.resolve("disabled"));
            LOGS.remove(log.get());
        }
        return Response.rpc(new JsonObject());
    }

    private static Response list(Function<Log, JsonValue> item) {
        var array = new JsonArray();
        LOGS.stream().map(item).forEach(array::add);
        var result = new JsonObject();
        result.put("array", array);
        return Response.rpc(result);
    }

    private static Optional<Log> find(String expected, Function<Log, Object> key) {
        return LOGS.stream().filter(log -> String.valueOf(key.apply(log)).equals(expected)).findAny();
    }

    private static UUID uuid(Node header) {
        if (header == null) {
            return null;
        }
        String text = header.isURI() ? header.getURI() : header.getLiteralLexicalForm();
        return uuid(text.replaceFirst("^(urn:)?uuid:", ""));
    }

    private static UUID uuid(String text) {
        return UUID.fromString(text.replaceFirst("^id:", ""));
    }

    private static String field(JsonObject object, String key) {
        return object.hasKey(key) ? object.getString(key) : null;
    }

    private static JsonObject object(String key, String value) {
        var result = new JsonObject();
        result.put(key, value);
        return result;
    }
}
