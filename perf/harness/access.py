"""What signed requests and TLS cost at the peak."""

import subprocess

from lib import ROOT

from .servers import Rig
from .tables import RATE, markdown

# Not an administrator, whose requests would skip the look-up of their rights.
RULES = """\
[accounts.bench]
secret = "bench-secret"
topics."ringmq-bench-*" = ["admin"]
groups."ringmq-bench-*" = ["subscribe"]
"""
CREDENTIALS = 'access-key = "bench"\nsecret = "bench-secret"\n'


def access(rig: Rig) -> str:
    """One group consumes. The generator signs and encrypts too, so it may be the limit."""
    rows = []
    with rig.scratch() as keys:
        subprocess.run([ROOT / "scripts/make-certificates", keys], check=True)
        (keys / "rules.toml").write_text(RULES)
        (keys / "credentials.toml").write_text(CREDENTIALS)
        signed = (f"--access {keys}/rules.toml", f"--credentials {keys}/credentials.toml")
        trust = f"--tls-ca {keys}/ca.pem"
        tls = (f"--tls-cert {keys}/server.pem --tls-key {keys}/server.key {trust}", trust)
        both = (f"{signed[0]} {tls[0]}", f"{signed[1]} {tls[1]}")
        modes = {"off": ("", ""), "signed": signed, "TLS": tls, "both": both}
        for name, (server_flags, client_flags) in modes.items():
            row = [name]
            with rig.ringmq(rig.generator, name, f"{server_flags} --retention-size 2GiB") as server:
                for size in ["128", "1KiB"]:
                    load = f"{client_flags} --size {size} --warmup 1s --duration 5s"
                    run = rig.load(server, load)
                    if run["errors"]:
                        raise SystemExit(f"{name}: {run['errors']} errors")
                    row += [f"{run[RATE]:,.0f}", f"{run['broker']['cpu_us_per_message']:.2f}"]
            rows.append(row)
    cpu = "Broker's CPU µs each"
    return markdown(["Access", "128 B, messages/s", cpu, "1 KiB, messages/s", cpu], rows)
