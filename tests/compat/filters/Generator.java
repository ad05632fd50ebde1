package ringmq.filters;

import java.util.Locale;
import java.util.Random;

/** Makes up expressions, many of them wrong, and properties that they often match. */
final class Generator {
    private static final String[] NAMES = {"a", "b", "c", "A", "TAGS", "$_1", "nota", "e1"};
    private static final String[] NUMBERS = {
        "0", "1", "2", "5", "5L", "10l", "2147483647", "2147483648", "3000000000",
        "9007199254740993", "9223372036854775807", "1.5", "5.", ".5", "05.0", "1e1", "15E-1",
        "5.e+0", "3e9", "9007199254740992.0", "4.9e-324",
    };
    private static final String[] STRINGS = {
        "''", "'x'", "'X'", "'xy'", "'y'", "'5'", "'1.5'", "'true'", "'it''s'", "''''", "'订单'",
        "'单'", "' '", "'--'", "'/*'",
    };
    private static final String[] USUAL_VALUES = {"0", "1", "2", "5", "10", "-1", "x", "xy"};
    private static final String[] ODD_VALUES = {
        "", " ", "+5", "05", " 5", "5 ", "5L", "-", "+-1", "-0", "2147483647", "2147483648",
        "-2147483648", "-2147483649", "3000000000", "9007199254740993", "9223372036854775807",
        "9223372036854775808", "1.5", "-1.5", "5.", ".5", ".", "0.0", "-0.0", "1e1", "1e", "1e999",
        "1.5f", "5D", "5dd", "\t1.5\n", "NaN", "-NaN", "nan", "NaNd", "Infinity", "-Infinity",
        "inf", "1_0", "true", "TRUE", "false", "X", "yx", "it's", "订单", "--", "x\u0001y",
    };
    private static final String[] NOISE = {
        "(", ")", ",", "'", "\"", "!=", "==", "=", "<", ">", "-", "+", "*", "/", ".", ";", "%", "e",
        "L", "0", "0.0", "1e999", "9223372036854775808", " NOT ", " AND ", " OR ", " IS ", " NULL ",
        " IN ", " LIKE ", " BETWEEN ", " CONTAINS ", "--", "/*", "*/", "\n", " ", "\u000b", "é",
    };
    private static final String[] ODD_GAPS = {
        "", "", "", "\t", "\n", "\r\n", "\f", "/**/", "/* ' **/", "-- it's\n", "--\r",
    };

    private final Random random;

    Generator(long seed) {
        random = new Random(seed);
    }

    /** Properties as a record holds them. A name may be missing, or there twice. */
    String properties() {
        StringBuilder text = new StringBuilder();
        for (int left = random.nextInt(16); left > 0; left--) {
            text.append(pick(NAMES)).append('\u0001');
            text.append(pick(oneIn(2) ? USUAL_VALUES : ODD_VALUES)).append('\u0002');
        }
        return text.toString();
    }

    String expression() {
        StringBuilder text = new StringBuilder(condition(random.nextInt(4)));
        while (oneIn(5)) {
            int start = random.nextInt(text.length() + 1);
            text.replace(start, start + random.nextInt(3), oneIn(4) ? "" : pick(NOISE));
        }
        return text + (oneIn(50) ? " -- it's the end" : "");
    }

    private String condition(int depth) {
        if (depth <= 0) {
            return test(0);
        }
        return switch (random.nextInt(8)) {
            case 0, 1 -> join(condition(depth - 1), word("AND"), condition(depth - 1));
            case 2, 3 -> join(condition(depth - 1), word("OR"), condition(depth - 1));
            case 4, 5 -> join(word("NOT"), "(", condition(depth - 1), ")");
            case 6 -> join("(", condition(depth - 1), ")");
            default -> test(depth);
        };
    }

    private String test(int depth) {
        String text = oneIn(6) ? operand(depth) : pick(NAMES);
        if (oneIn(30)) {
            return text;
        }
        do {
            text = join(text, predicate(depth));
        } while (oneIn(12));
        return text;
    }

    private String predicate(int depth) {
        String not = oneIn(3) ? word("NOT") : "";
        return switch (random.nextInt(8)) {
            case 0, 1 -> join(pick("=", "<>"), operand(depth));
            case 2, 3 -> join(pick("<", "<=", ">", ">="), number(depth));
            case 4 -> join(not, word("BETWEEN"), number(depth), word("AND"), number(depth));
            case 5 -> join(not, word("IN"), "(", list(), ")");
            case 6 -> join(not, word(pick("CONTAINS", "STARTSWITH", "ENDSWITH")), pick(STRINGS));
            default -> join(word("IS"), not, word("NULL"));
        };
    }

    private String list() {
        return oneIn(3) ? pick(STRINGS) : join(pick(STRINGS), ",", list());
    }

    private String number(int depth) {
        return switch (random.nextInt(8)) {
            case 0 -> operand(depth);
            case 1 -> pick(NAMES);
            case 2 -> "-" + pick(NUMBERS);
            default -> pick(NUMBERS);
        };
    }

    private String operand(int depth) {
        return switch (random.nextInt(12)) {
            case 0, 1, 2 -> pick(NUMBERS);
            case 3, 4 -> pick(STRINGS);
            case 5, 6 -> pick(NAMES);
            case 7 -> word(pick("TRUE", "FALSE", "TRUE", "FALSE", "NULL"));
            case 8, 9 -> join(pick("-", "-", "+", "NOT"), operand(depth));
            case 10 -> join("(", operand(depth), ")");
            default -> join(pick("", "-"), "(", condition(depth - 1), ")");
        };
    }

    private String word(String keyword) {
        return oneIn(3) ? keyword.toLowerCase(Locale.ROOT) : keyword;
    }

    private String join(String... parts) {
        return String.join(oneIn(20) ? pick(ODD_GAPS) : " ", parts);
    }

    private String pick(String... choices) {
        return choices[random.nextInt(choices.length)];
    }

    private boolean oneIn(int times) {
        return random.nextInt(times) == 0;
    }
}
