package ringmq.compat;

import java.io.IOException;
import java.lang.reflect.Method;
import java.net.URISyntaxException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.SortedMap;
import java.util.TreeMap;
import java.util.stream.Stream;

/** Finds the scenarios among the compiled classes. */
final class Catalog {
    private Catalog() {
    }

    static SortedMap<String, Method> load()
            throws IOException, URISyntaxException, ClassNotFoundException {
        SortedMap<String, Method> scenarios = new TreeMap<>();
        for (String className : classNames()) {
            Class<?> family = Class.forName(className, false, Catalog.class.getClassLoader());
            for (Method method : family.getDeclaredMethods()) {
                Scenario scenario = method.getAnnotation(Scenario.class);
                if (scenario == null) {
                    continue;
                }
                method.setAccessible(true);
                if (scenarios.put(scenario.value(), method) != null) {
                    throw new IllegalStateException("two scenarios are called " + scenario.value());
                }
            }
        }
        return scenarios;
    }

    private static List<String> classNames() throws IOException, URISyntaxException {
        Path root =
            Path.of(Catalog.class.getProtectionDomain().getCodeSource().getLocation().toURI());
        try (Stream<Path> files = Files.walk(root.resolve("ringmq/compat/scenarios"))) {
            return files.filter(Files::isRegularFile)
                .map(file -> root.relativize(file).toString())
                .map(file -> file.replaceFirst("\\.class$", "").replace('/', '.'))
                .toList();
        }
    }
}
