package ringmq.compat;

import java.time.Duration;
import java.util.ArrayList;
import java.util.Collection;
import java.util.List;
import java.util.Objects;

/** Assertions, and waiting for one to hold. */
public final class Check {
    /** How long anything may take that has no limit of its own. */
    public static final Duration PATIENCE = Duration.ofSeconds(30);

    private static final int RETRY_MILLIS = 25;
    private static final int ITEMS_SHOWN = 10;

    private Check() {
    }

    /** Code that may fail. */
    public interface Step {
        void run() throws Exception;
    }

    public static void that(boolean condition, String complaint) {
        if (!condition) {
            throw new AssertionError(complaint);
        }
    }

    public static <T> void equal(String what, T expected, T actual) {
        that(Objects.equals(expected, actual), what + ": expected " + expected + ", got " + actual);
    }

    /** Requires the same items, each as many times, in any order. */
    public static <T> void sameItems(String what, Collection<T> expected, Collection<T> actual) {
        List<T> missing = new ArrayList<>(expected);
        List<T> extra = new ArrayList<>();
        for (T item : actual) {
            if (!missing.remove(item)) {
                extra.add(item);
            }
        }
        that(missing.isEmpty() && extra.isEmpty(),
            what + ": missing " + summary(missing) + ", unexpected " + summary(extra));
    }

    /** Requires the step to throw, and returns what it threw. */
    public static <E extends Exception> E fails(String what, Class<E> type, Step step) {
        try {
            step.run();
        } catch (Exception e) {
            if (type.isInstance(e)) {
                return type.cast(e);
            }
            throw new AssertionError(what + ": expected " + type.getSimpleName(), e);
        }
        throw new AssertionError(what + ": succeeded, but should have failed");
    }

    public static void eventually(Step assertion) throws Exception {
        within(PATIENCE, assertion);
    }

    /** Repeats an assertion until it holds. Any other exception ends the wait at once. */
    public static void within(Duration limit, Step assertion) throws Exception {
        long deadline = System.nanoTime() + limit.toNanos();
        while (true) {
            try {
                assertion.run();
                return;
            } catch (AssertionError e) {
                if (System.nanoTime() - deadline > 0) {
                    throw new AssertionError("after " + limit.toSeconds() + " s, " + e.getMessage(),
                        e.getCause());
                }
            }
            Thread.sleep(RETRY_MILLIS);
        }
    }

    private static String summary(List<?> items) {
        return items.size() + " " + items.subList(0, Math.min(items.size(), ITEMS_SHOWN));
    }
}
