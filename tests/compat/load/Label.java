package ringmq.load;

import java.nio.ByteBuffer;
import java.util.Arrays;
import java.util.SplittableRandom;
import org.apache.rocketmq.common.message.Message;

/** Names a message. The whole body follows from it, so no body has to be remembered. */
record Label(Kind kind, long id) {
    private static final int HEAD_BYTES = 1 + Long.BYTES;
    private static final int THROUGHPUT_BYTES = 1024;
    /** The client compresses a body from 4 KiB on, and a frame with 32 KiB is padded. */
    private static final int LARGE_BYTES = 40_000;

    byte[] body() {
        SplittableRandom random = new SplittableRandom(id);
        int fillerBytes = switch (kind) {
            case THROUGHPUT -> THROUGHPUT_BYTES - HEAD_BYTES;
            case PASSING, ARCHIVED -> random.nextInt(400);
            case CHAOS -> random.nextInt(400) == 0 ? LARGE_BYTES : random.nextInt(200);
            default -> random.nextInt(1000) == 0 ? LARGE_BYTES : random.nextInt(400);
        };
        ByteBuffer body = ByteBuffer.allocate(HEAD_BYTES + fillerBytes);
        body.put((byte) kind.ordinal()).putLong(id);
        // Whole words take far less of the CPU time that perf/compare measures.
        while (body.remaining() >= Long.BYTES) {
            body.putLong(random.nextLong());
        }
        return body.array();
    }

    Message message(String topic) {
        return new Message(topic, body());
    }

    static Label of(Message message) {
        return of(message.getBody());
    }

    /** Throws unless the body is right to the last byte. */
    static Label of(byte[] body) {
        ByteBuffer head = ByteBuffer.wrap(body);
        Label label = new Label(Kind.values()[head.get()], head.getLong());
        if (!Arrays.equals(label.body(), body)) {
            throw new IllegalStateException("the body of " + label + " is wrong");
        }
        return label;
    }
}
