package ringmq.filters;

import java.io.IOException;
import java.io.StringReader;
import java.io.Writer;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Base64;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.regex.Pattern;
import org.apache.rocketmq.common.message.MessageDecoder;
import org.apache.rocketmq.filter.SqlFilter;
import org.apache.rocketmq.filter.expression.EvaluationContext;
import org.apache.rocketmq.filter.expression.Expression;
import org.apache.rocketmq.filter.expression.MQFilterException;
import org.apache.rocketmq.filter.parser.ParseException;
import org.apache.rocketmq.filter.parser.SelectorParser;
import org.apache.rocketmq.filter.parser.SelectorParserConstants;
import org.apache.rocketmq.filter.parser.Token;
import org.apache.rocketmq.filter.parser.TokenMgrError;

/**
 * Writes what Apache's filter makes of generated expressions, for tests/compare_filters.rs.
 *
 * <p>Each line is a text in Base64, a space and a word. The word is "properties" for a set of
 * properties. For an expression it is "refused", "unfinished" if Apache ignores its end, "zero" if
 * it has a zero that Apache misreads, or else a 0 or a 1 for each set.
 */
final class Verdicts {
    private static final int PROPERTY_SETS = 48;
    private static final Pattern LONG_ZERO = Pattern.compile("(?<![\\w$.])0[lL]");

    /** One message's properties. */
    private record Context(Map<String, Object> keyValues) implements EvaluationContext {
        @Override
        public Object get(String name) {
            return keyValues.get(name);
        }
    }

    private Verdicts() {
    }

    /** Takes a seed, a number of expressions and the file to write. */
    public static void main(String[] arguments) throws IOException {
        Generator generator = new Generator(Long.parseLong(arguments[0]));
        List<Context> messages = new ArrayList<>();
        try (Writer out = Files.newBufferedWriter(Path.of(arguments[2]))) {
            while (messages.size() < PROPERTY_SETS) {
                String text = generator.properties();
                Map<String, String> properties = MessageDecoder.string2messageProperties(text);
                messages.add(new Context(new HashMap<>(properties)));
                out.write(line(text, "properties"));
            }
            for (int left = Integer.parseInt(arguments[1]); left > 0; left--) {
                String source = generator.expression();
                out.write(line(source, outcome(source, messages)));
            }
        }
    }

    private static String line(String text, String word) {
        byte[] bytes = text.getBytes(StandardCharsets.UTF_8);
        return Base64.getEncoder().encodeToString(bytes) + " " + word + "\n";
    }

    private static String outcome(String source, List<Context> messages) {
        if (LONG_ZERO.matcher(source).find()) {
            return "zero";
        }
        Expression expression;
        try {
            expression = new SqlFilter().compile(source);
        } catch (MQFilterException refusal) {
            boolean isZero = String.valueOf(refusal.getCause()).endsWith(" " + Double.MIN_VALUE);
            return isZero ? "zero" : "refused";
        }
        if (!isReadToItsEnd(source)) {
            return "unfinished";
        }
        StringBuilder verdicts = new StringBuilder();
        messages.forEach(message -> verdicts.append(matches(expression, message) ? '1' : '0'));
        return verdicts.toString();
    }

    /** Whether the parser leaves nothing, or only a comment that no line break ends. */
    private static boolean isReadToItsEnd(String source) {
        SelectorParser parser = new SelectorParser(new StringReader(source));
        try {
            parser.JmsSelector();
            Token first = parser.getNextToken();
            if (first.kind == SelectorParserConstants.EOF) {
                return true;
            }
            Token second = parser.getNextToken();
            return "-".equals(first.image) && "-".equals(second.image)
                && second.beginLine == first.beginLine
                && second.beginColumn == first.beginColumn + 1;
        } catch (TokenMgrError error) {
            return false;
        } catch (ParseException error) {
            throw new IllegalStateException("it compiled before: " + source, error);
        }
    }

    /** Apache's broker takes any exception for a message that does not match. */
    private static boolean matches(Expression expression, Context message) {
        try {
            return Boolean.TRUE.equals(expression.evaluate(message));
        } catch (Exception error) {
            return false;
        }
    }
}
