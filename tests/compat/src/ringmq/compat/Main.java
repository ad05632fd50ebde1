package ringmq.compat;

import java.lang.reflect.Method;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;

/**
 * Runs scenarios and prints a line for each, starting with {@code ok} or {@code FAIL}.
 * The arguments are {@code --list}, or {@code NAMESRV LABEL SCENARIO...}.
 */
public final class Main {
    private static final int CONCURRENT_SCENARIOS = 4;

    private Main() {
    }

    public static void main(String[] args) throws Exception {
        Map<String, Method> catalog = Catalog.load();
        if (args[0].equals("--list")) {
            catalog.keySet().forEach(System.out::println);
            return;
        }
        Runner runner = new Runner(args[0], args[1]);
        List<Method> chosen = List.of(args).subList(2, args.length).stream()
            .map(name -> Objects.requireNonNull(catalog.get(name), "no scenario " + name))
            .toList();

        ExecutorService pool = Executors.newFixedThreadPool(CONCURRENT_SCENARIOS);
        ExecutorService waiters = Executors.newCachedThreadPool();
        List<Future<Boolean>> outcomes = new ArrayList<>();
        for (Method scenario : chosen) {
            boolean waits = scenario.getAnnotation(Scenario.class).waits();
            outcomes.add((waits ? waiters : pool).submit(() -> runner.run(scenario)));
        }
        boolean allPassed = true;
        try {
            for (Future<Boolean> outcome : outcomes) {
                allPassed &= outcome.get();
            }
        } finally {
            pool.shutdown();
            waiters.shutdown();
        }
        // A scenario that hung leaves threads behind that would keep the JVM alive.
        System.exit(allPassed ? 0 : 1);
    }
}
