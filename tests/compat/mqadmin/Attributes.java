package ringmq.mqadmin;

import static ringmq.mqadmin.Mqadmin.attempt;
import static ringmq.mqadmin.Mqadmin.run;
import java.nio.file.Files;
import java.nio.file.Path;

/** A topic's retention, and the limits on rates, which the tools set as attributes. */
record Attributes(String cluster, String home) {
    void check() throws Exception {
        String update = "updateTopic -c " + cluster + " -t admin-shared -a";
        run("%s +retention=1h,+send.limit=100/s", update).has("success");
        attempt("%s +retention=forever", update).has("outlasts the log.*--archive");
        attempt("%s +send.limit=fast", update).has("CODE: 29 .*send.limit");
        topics().has("retention\":\\s*\"1h").has("send.limit\":\\s*\"100/s");
        run("%s +retention=2h,-send.limit", update).has("success");
        topics().has("retention\":\\s*\"2h").lacks("send.limit");

        run("updateSubGroup -c %s -g admin-shared --attributes +read.limit=100/s", cluster)
            .has("success");
        run("getConsumerConfig -g admin-shared").has("read.limit=100/s");
    }

    private Mqadmin topics() throws Exception {
        run("exportMetadata -c %s -f %s -t", cluster, home);
        return new Mqadmin("topic.json", Files.readString(Path.of(home, "topic.json")));
    }
}
