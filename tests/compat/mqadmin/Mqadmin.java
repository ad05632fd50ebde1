package ringmq.mqadmin;

import java.io.ByteArrayOutputStream;
import java.io.PrintStream;
import java.nio.charset.StandardCharsets;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import org.apache.rocketmq.tools.command.MQAdminStartup;
import ringmq.compat.Check;

/** What one mqadmin command printed. That is the only sign of whether it worked. */
record Mqadmin(String line, String printed) {
    /** Runs a command that must print no exception. */
    static Mqadmin run(String format, Object... values) {
        return attempt(format, values).lacks("Exception:").lacks("Exception\n");
    }

    static Mqadmin attempt(String format, Object... values) {
        String line = String.format(format, values);
        PrintStream out = System.out;
        PrintStream err = System.err;
        ByteArrayOutputStream bytes = new ByteArrayOutputStream();
        try (PrintStream capture = new PrintStream(bytes, true, StandardCharsets.UTF_8)) {
            System.setOut(capture);
            System.setErr(capture);
            MQAdminStartup.main(line.split(" "));
        } finally {
            System.setOut(out);
            System.setErr(err);
        }
        return new Mqadmin(line, bytes.toString(StandardCharsets.UTF_8));
    }

    /** Requires a match of a pattern, in which a space stands for any white space. */
    Mqadmin has(String format, Object... values) {
        find(format, values);
        return this;
    }

    Matcher find(String format, Object... values) {
        String pattern = String.format(format, values);
        Matcher matcher = Pattern.compile(pattern.replace(" ", "\\s+")).matcher(printed);
        Check.that(matcher.find(), line + ": no match of `" + pattern + "` in\n" + printed);
        return matcher;
    }

    Mqadmin lacks(String text) {
        Check.that(!printed.contains(text), line + ": `" + text + "` is in\n" + printed);
        return this;
    }
}
