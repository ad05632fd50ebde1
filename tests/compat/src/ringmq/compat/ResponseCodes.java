package ringmq.compat;

/** The codes that scenarios expect. The clients' own constants moved package between versions. */
public final class ResponseCodes {
    public static final int SYSTEM_ERROR = 1;
    public static final int MESSAGE_ILLEGAL = 13;
    public static final int TOPIC_NOT_EXIST = 17;
    public static final int SUBSCRIPTION_PARSE_FAILED = 23;
    /** The client's own, for a look-up that no broker had an answer to. */
    public static final int NO_MESSAGE = 208;
    public static final int ILLEGAL_OPERATION = 604;

    private ResponseCodes() {
    }
}
