import subprocess
import sys
from pathlib import Path

EXAMPLE = Path(__file__).parents[2] / "examples" / "mcp_proxy.py"


def test_the_example_sends_only_to_the_customer():
    tools, ana, eve = subprocess.check_output([sys.executable, EXAMPLE], text=True).splitlines()
    assert tools == "Tools: lookup_order, send_email"
    assert ana == "ana@shop.example: Sent to ana@shop.example."
    assert "is waiting for approval and has not run" in eve
