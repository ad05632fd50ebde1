package ringmq.compat;

/** The codes that scenarios expect. The clients' own constants moved package between versions. */
public final class ResponseCodes {
    public static final int MESSAGE_ILLEGAL = 13;
    public static final int TOPIC_NOT_EXIST = 17;

    private ResponseCodes() {
    }
}
