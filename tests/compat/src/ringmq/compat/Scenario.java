package ringmq.compat;

import java.lang.annotation.ElementType;
import java.lang.annotation.Retention;
import java.lang.annotation.RetentionPolicy;
import java.lang.annotation.Target;

/**
 * Marks a static method that takes a {@link Fixture} as a scenario, which passes if it returns.
 *
 * <p>Any class under {@code ringmq.compat.scenarios} is searched; nothing has to be registered.
 * Those in its {@code v5} package are compiled and run with 5.x clients only. Scenarios run side
 * by side, so each uses only the topics and groups that its fixture names.
 */
@Retention(RetentionPolicy.RUNTIME)
@Target(ElementType.METHOD)
public @interface Scenario {
    /** The name on the command line and in the report. */
    String value();

    /** If any are given, the scenario runs in a JVM of its own that has these options. */
    String[] jvmOptions() default {};

    /** Whether it mostly waits for the clock. All that do start at once, beside the others. */
    boolean waits() default false;
}
