"""`network=isolated`. The tests address only the interface and the gateway of their own network namespace."""

import pytest
from harness import FOREIGN, NATIVE, SERIAL_FRESH, get_notes, get_outcomes

NETWORK_TEST = """
import errno, socket, pytest

def test_network():
    assert [line.split()[:3] for line in open("/proc/net/route") if "\\t00000000\\t01" in line] == [
        ["eth0", "00000000", "010200C0"]
    ]
    with socket.socket(type=socket.SOCK_DGRAM) as probe:
        probe.connect(("192.0.2.1", 1))
        address = probe.getsockname()[0]
    assert address == "192.0.2.2"
    with socket.create_server((address, 0)) as server:
        socket.create_connection(server.getsockname()).close()
    with pytest.raises(OSError) as failure:
        socket.create_connection(("192.0.2.1", 1), timeout=TIMEOUT)
    assert failure.value.errno == errno.EHOSTUNREACH
"""


@pytest.mark.parametrize(
    ("platform", "timeout"),
    [
        pytest.param("host", 2, marks=pytest.mark.needs("linux")),
        pytest.param(NATIVE, 2, marks=pytest.mark.needs("docker")),
        pytest.param(FOREIGN, 10, marks=[pytest.mark.needs("arm"), pytest.mark.long]),
    ],
)
def test_isolated_network_has_an_address_and_an_unreachable_gateway(project, platform, timeout):
    project.write_file("test_a.py", NETWORK_TEST.replace("TIMEOUT", str(timeout)))
    conditions = ("-c", "network=isolated", "-c", "network=none")
    isolated_row, none_row = project.run_json(
        "test_a.py", "-p", platform, *conditions, "-n", "1", *SERIAL_FRESH
    ).rows
    assert get_outcomes(isolated_row) == {"passed": 1}, get_notes(isolated_row)
    assert get_outcomes(none_row) == {"failed": 1}
