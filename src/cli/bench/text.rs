//! A benchmark's live lines and closing tables.

use bytesize::ByteSize;

use crate::bench::result::{Faults, Interval, Latency, Results, Run, Sweep};
use crate::cli::table::{PERCENTILES, grouped, listing, nanos_as_micros};
use crate::display::escape::escape;
use crate::metrics::{Distribution, Stage};

fn rate(per_second: f64) -> String {
    grouped(per_second.round() as u64)
}

fn micros(value: Option<u64>) -> String {
    value.map_or("-".into(), grouped)
}

pub fn live_line(interval: &Interval) -> String {
    let time =
        if interval.second > 0.0 { format!("{} s", interval.second) } else { "warm-up".into() };
    let (sent, p99) = (rate(interval.messages_per_second), micros(interval.ack_p99_us));
    let mut line = format!("{time:>7}  sent {sent:>9}/s  p99 {p99:>6} µs");
    if interval.end_to_end_p99_us.is_some() || interval.lag > 0 {
        let consumed = rate(interval.consumed_per_second);
        let (p99, lag) = (micros(interval.end_to_end_p99_us), grouped(interval.lag));
        line += &format!("  consumed {consumed:>9}/s  p99 {p99:>6} µs  lag {lag:>5}");
    }
    if interval.replayed_bytes_per_second > 0.0 {
        line += &format!("  replayed {}/s", ByteSize(interval.replayed_bytes_per_second as u64));
    }
    if interval.errors > 0 {
        line += &format!("  errors {}", grouped(interval.errors));
    }
    line
}

pub fn closing(results: &Results) -> String {
    match results {
        Results::Run(run) => {
            format!("\n{}\n{}\n{}", conditions(run), throughput(run), latencies(run))
        }
        Results::Sweep(sweep) => sweep_table(sweep),
    }
}

fn conditions(Run { label, settings, broker, hardware, generator_io, .. }: &Run) -> String {
    let mut text = format!(
        "{label}: {} bodies, {} to a request, {} queues, {} connection(s) with {} in flight, {} group(s)\n",
        ByteSize(settings.size as u64),
        settings.batch,
        grouped(u64::from(settings.topics) * u64::from(settings.queues)),
        settings.connections,
        settings.in_flight,
        settings.groups,
    );
    text.extend(settings.grpc_port.map(|_| "Producers and consumers use gRPC\n"));
    text.extend(settings.pop.map(|it| format!("Each group has {it} consumer(s) by POP\n")));
    text += &format!("{}, {} CPUs, Linux {}", hardware.cpu, hardware.cpus, hardware.kernel);
    text.extend(generator_io.iter().map(|io| format!(", generator on {io}")));
    if let (Some(cores), Some(kind)) = (&broker.cores, &broker.file_system) {
        let durable = if broker.durable == Some(true) { "durable" } else { "not durable" };
        text += &format!("; broker on cores {cores} and {kind}, {durable}");
    }
    if let (Some(version), Some(flush), Some(replication)) =
        (&broker.version, &broker.flush, &broker.replication)
    {
        text += &format!("\n{}, flush {flush}, replication {replication}", escape(version));
        text.extend(broker.io.iter().map(|io| format!(", on {}", escape(io))));
    }
    text + "\n"
}

fn throughput(run: &Run) -> String {
    let offered =
        run.settings.rate.map_or("peak".into(), |rate| format!("{} offered", grouped(rate)));
    let (sent, bytes) = (rate(run.messages_per_second), ByteSize(run.bytes_per_second as u64));
    let mut text = format!(
        "Acknowledged  {sent} messages/s ({offered}), {bytes}/s, for {:.1} s\n",
        run.seconds
    );
    if run.settings.groups > 0 {
        text += &format!("Consumed      {} messages/s\n", rate(run.consumed_per_second));
    }
    if let Some(replay) = &run.replay {
        let bytes = ByteSize(replay.bytes_per_second as u64);
        text += &format!("Replayed      {} messages, {bytes}/s\n", grouped(replay.messages));
    }
    if let (Some(cpu), Some(memory)) =
        (run.broker.cpu_us_per_message, run.broker.peak_resident_bytes)
    {
        text +=
            &format!("Broker        {cpu:.2} µs of CPU a message, {} resident\n", ByteSize(memory));
    }
    let Faults { errors, lost, duplicates, reordered, .. } = run.faults;
    let [errors, lost, duplicates, reordered] = [errors, lost, duplicates, reordered].map(grouped);
    text + &format!(
        "Faults        {errors} errors, {lost} lost, {duplicates} duplicates, {reordered} reordered\n"
    )
}

fn figures(latency: &Option<Latency>) -> Option<&Distribution> {
    latency.as_ref().map(|latency| &latency.figures)
}

fn latencies(run: &Run) -> String {
    let rows = [
        ("Send to ack", figures(&run.ack_us)),
        ("Send to consumer", figures(&run.end_to_end_us)),
        ("Generator's lag", run.generator_lag_us.as_ref()),
    ];
    let rows = rows.into_iter().filter_map(|(name, figures)| {
        Some([name.into()].into_iter().chain(figures?.percentiles().map(grouped)).collect())
    });
    let stages = Stage::OF_SEND.into_iter().filter_map(|stage| {
        let cells = run.broker.stages_ns.get(&stage)?.percentiles().map(nanos_as_micros);
        Some([format!("Stage {}", stage.name())].into_iter().chain(cells).collect())
    });
    listing(&[&["Latency, µs"][..], &PERCENTILES].concat(), rows.chain(stages))
}

fn sweep_table(sweep: &Sweep) -> String {
    let headings = [
        "Offered",
        ">Acknowledged",
        ">p50 µs",
        ">p99",
        ">p99.9",
        ">To consumer p99",
        ">Errors",
        ">Lost",
    ];
    let rows = sweep.runs.iter().map(|run| {
        let ack = |pick: fn(&Distribution) -> u64| micros(figures(&run.ack_us).map(pick));
        vec![
            run.settings.rate.map_or("peak".into(), grouped),
            rate(run.messages_per_second),
            ack(|it| it.p50),
            ack(|it| it.p99),
            ack(|it| it.p999),
            micros(figures(&run.end_to_end_us).map(|it| it.p99)),
            grouped(run.faults.errors),
            grouped(run.faults.lost),
        ]
    });
    let knee = match sweep.knee_messages_per_second {
        Some(knee) if sweep.knee_reached => format!("The knee is at {} messages/s.", grouped(knee)),
        Some(last) => {
            format!("The knee was not reached: it is above {} messages/s.", grouped(last))
        }
        None if !sweep.knee_reached => "The knee was not reached: no rate was offered.".into(),
        None => "The broker kept up with none of these rates.".into(),
    };
    let conditions = sweep.runs.first().map(conditions).unwrap_or_default();
    format!("\n{conditions}\n{}\n{knee}\n", listing(&headings, rows))
}
