"""Run `turnseal scan` on each file of labelled conversations, and print flag rates and speed.

python bench/scan_rates.py ../shared/data/conversations
"""

import gzip
import json
import resource
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

files = sorted(Path(sys.argv[1]).glob("*.jsonl.gz"))
rows = [json.loads(line) for path in files for line in gzip.open(path)]  # noqa: SIM115
command = [sys.executable, "-m", "turnseal", "scan", *files, "--json"]
done = subprocess.run(command, stdout=subprocess.PIPE, text=True)
flags = defaultdict(list)
for row, line in zip(rows, done.stdout.splitlines(), strict=True):
    flagged = json.loads(line)["flagged"]
    flags[row["label"], row["source"]].append(flagged)
    flags[row["label"], "(all)"].append(flagged)
for (label, source), seen in sorted(flags.items()):
    print(f"| {label} | {source} | {len(seen):,} | {100 * sum(seen) / len(seen):.1f} |")
used, messages = resource.getrusage(resource.RUSAGE_CHILDREN), sum(len(r["messages"]) for r in rows)
seconds = used.ru_utime + used.ru_stime
print(f"{len(rows):,} conversations, {messages:,} messages, {seconds:.0f} s of CPU")
