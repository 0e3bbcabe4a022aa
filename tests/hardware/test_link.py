"""Links and their failure modes, on ptys and loopback sockets."""

import os
import socket
import threading
import time

import pytest
from serial.tools import list_ports
from serial.tools.list_ports_common import ListPortInfo
from support import emulated_robots

from messor.hardware.drivers import discovery, open_robot
from messor.hardware.emulation.emulators import DirectLink
from messor.hardware.emulation.pty_ports import PtyPort, serve_ports
from messor.hardware.fleet import connections
from messor.hardware.link import LinkError, LinkTimeoutError, open_link
from messor.hardware.links.port_names import RfcommAddress
from messor.hardware.rig.config import load_rig


@pytest.mark.parametrize("name", ["epuck2", "thymio"])
def test_handshake_times_out_on_unresponsive_port(tmp_path, name):
    with emulated_robots.serve_emulators(tmp_path, name, 1) as ([port], _):
        port.in_range = False
        with pytest.raises(LinkTimeoutError, match="does not answer"):
            open_robot(port.path, port.emulator.kind)
        port.in_range = True
        open_robot(port.path, port.emulator.kind).link.close()


def test_handshake_retries_while_bootloader_discards_input(tmp_path):
    with (
        emulated_robots.serve_emulators(tmp_path, "reference core", 1, boot_s=1.5) as ([port], _),
        open_robot(port.path, "reference") as robot,
    ):
        assert robot.read().channels == (0,) * 11


@pytest.mark.parametrize("name", ["epuck2", "thymio", "reference core"])
def test_replies_with_line_ending_bytes_are_parsed_one_byte_at_a_time(name):
    emulator = emulated_robots.create_emulator(name)
    emulator.channels[:] = 0x0A0D if name != "reference core" else 0x020A
    robot = emulated_robots.connect_emulator(emulator)
    backlog = bytearray()
    receive = robot.link._receive

    def receive_one_byte():
        backlog.extend(b"" if backlog else receive())
        return bytes([backlog.pop(0)]) if backlog else b""

    robot.link._receive = receive_one_byte
    robot.identify()
    assert robot.read().channels[:5] == tuple(emulator.channels[:5])


def test_port_is_locked_and_foreign_bytes_are_skipped(tmp_path):
    with (
        emulated_robots.serve_emulators(tmp_path, "reference core", 1) as ([port], _),
        open_robot(port.path, "reference") as robot,
    ):
        with pytest.raises(LinkError, match="exclusively lock"):
            open_robot(port.path, "reference")
        second_descriptor = os.open(port.path, os.O_WRONLY | os.O_NOCTTY)
        os.write(second_descriptor, b"AT+GCAP\r\n\x7e\x00\x78\xf0\x7e")
        os.close(second_descriptor)
        os.write(port._master, b"\r\nOK\r\n")
        assert robot.read().channels == (0,) * 11


def test_blocked_write_times_out():
    master, slave = os.openpty()
    link = open_link(os.ttyname(slave), 9600)
    with pytest.raises(LinkError, match="timeout"):
        link.write(bytes(10**6))
    link.close()
    os.close(master)
    os.close(slave)


def create_ports_with_ids(count):
    """Return `count` ports whose robots have the ids 1 to `count`, also as their channel 0."""
    ports = [PtyPort(emulated_robots.create_emulator("reference core")) for _ in range(count)]
    for robot_id, port in enumerate(ports, 1):
        emulated_robots.connect_emulator(port.emulator).set_id(robot_id)
        port.emulator.channels[0] = robot_id
    return ports


def read_first_channels(rig):
    with connections.ConnectionManager(load_rig(rig)) as manager:
        return manager.map_robots(lambda _, robot: robot.read().channels[0])


def test_robots_are_matched_by_id_after_ports_change(tmp_path):
    ports = create_ports_with_ids(4)
    for index, port in enumerate(ports):
        (tmp_path / f"ttyUSB{3 - index}").symlink_to(port.path)
    with serve_ports(ports):
        shuffled_entries = [
            f'id = {robot_id}, port = "{tmp_path}/ttyUSB{robot_id - 1}"' for robot_id in (1, 2, 3, 4)
        ]
        assert read_first_channels(emulated_robots.write_rig(tmp_path, "reference", shuffled_entries)) == [
            1,
            2,
            3,
            4,
        ]
        glob_entries = [f'id = {robot_id}, port = "{tmp_path}/ttyUSB*"' for robot_id in (3, 1, 9)]
        *channels, error = read_first_channels(emulated_robots.write_rig(tmp_path, "reference", glob_entries))
        assert channels == [3, 1]
        assert isinstance(error, LinkError)


def make_usb_entry(device, vid, pid, product=None, location=None):
    """Return an entry of pyserial's port list."""
    entry = ListPortInfo(str(device), skip_link_detection=True)
    entry.vid = vid
    entry.pid = pid
    entry.product = product
    entry.location = location
    return entry


def test_renamed_device_is_located_by_usb_socket(tmp_path, monkeypatch):
    ports = create_ports_with_ids(1)
    usb_entries = [make_usb_entry(tmp_path / "ttyUSB0", 0x403, 0x6001, location="1-2")]
    monkeypatch.setattr(list_ports, "comports", lambda: usb_entries)
    rig = load_rig(emulated_robots.write_rig(tmp_path, "reference", [f'id = 1, port = "{tmp_path}/ttyUSB0"']))
    with serve_ports(ports), connections.ConnectionManager(rig) as manager:
        usb_entries[:] = [make_usb_entry(ports[0].path, 0x403, 0x6001, location="1-2")]
        assert manager.map_robots(lambda _, robot: robot.identity.id) == [1]


def test_only_unambiguous_usb_identities_are_recognised(monkeypatch):
    usb_entries = [
        make_usb_entry("a", 0x0617, 0x000A),
        make_usb_entry("b", 0x0483, 0x5740, "e-puck2 STM32F407"),
        make_usb_entry("c", 0x0483, 0x5740, "STM32 Virtual ComPort"),
        make_usb_entry("d", 0x1D50, 0x6018, "e-puck2"),
        make_usb_entry("e", None, None),
    ]
    monkeypatch.setattr(list_ports, "comports", lambda: usb_entries)
    assert discovery.list_usb_robots() == ({"a": "thymio", "b": "epuck"}, ["c", "d"])


def test_probe_omits_byte_that_readdresses_stock_elisa3(tmp_path):
    with emulated_robots.serve_emulators(tmp_path, "epuck2", 1) as ([port], _):
        received_bytes = bytearray()
        port.emulator.exchange = lambda data, _: received_bytes.extend(data) or b""
        with pytest.raises(LinkError, match="no robot answers"):
            discovery.probe_port(port.path)
    assert len(received_bytes) > 100
    assert 2 not in received_bytes


def serve_connection(connection, emulator):
    """Forward bytes between the socket `connection` and `emulator` until the peer closes it."""
    with connection:
        while data := connection.recv(4096):
            connection.sendall(emulator.exchange(data, 0.01))


def test_pyserial_socket_url_connects():
    with socket.create_server(("127.0.0.1", 0)) as server:
        threading.Thread(
            target=lambda: serve_connection(server.accept()[0], emulated_robots.create_emulator("epuck2")),
            daemon=True,
        ).start()
        with open_robot(f"socket://127.0.0.1:{server.getsockname()[1]}", "e-puck") as robot:
            assert robot.read().battery_v == 4


def test_rfcomm_url_selects_address_channel_and_adapter(monkeypatch):
    """A socket pair replaces the Bluetooth connection."""
    calls = []
    host_socket, robot_socket = socket.socketpair()

    class FakeBluetoothSocket(socket.socket):
        def __init__(self, *arguments):
            super().__init__(fileno=host_socket.detach())
            calls.append(arguments)

        bind = connect = calls.append

    for name, value in {"AF_BLUETOOTH": 31, "BTPROTO_RFCOMM": 3, "socket": FakeBluetoothSocket}.items():
        monkeypatch.setattr(socket, name, value, raising=False)
    threading.Thread(
        target=serve_connection, args=(robot_socket, emulated_robots.create_emulator("epuck2")), daemon=True
    ).start()
    with open_robot("rfcomm://10:00:e8:c5:61:c9/2?adapter=00:1A:7D:DA:71:13", "epuck") as robot:
        robot.read()
        robot_socket.shutdown(socket.SHUT_RDWR)
        time.sleep(0.02)
        with pytest.raises(LinkError):
            robot.read()
    assert calls == [(31, socket.SOCK_STREAM, 3), ("00:1A:7D:DA:71:13", 0), ("10:00:e8:c5:61:c9", 2)]


@pytest.mark.parametrize(
    ("port", "expected_message"),
    [
        ("rfcomm://10:00/1", "ADDRESS/CHANNEL"),
        ("nonsense://a", "nonsense"),
        ("/no/such/port", "No such file"),
    ],
)
def test_invalid_port_error_names_cause(port, expected_message):
    with pytest.raises(LinkError, match=expected_message):
        open_link(port, 9600)


@pytest.mark.parametrize(
    ("suffix", "expected_channels"), [("", [1, 2, 2]), ("/1", [1, 2, 2]), ("/2", [2, 1, 1])]
)
def test_other_rfcomm_channel_is_tried_and_cached(monkeypatch, suffix, expected_channels):
    """The wrong channel accepts the connection and stays silent, as the programmer chip does."""
    monkeypatch.setattr("messor.hardware.link._verified_channels", {})
    channels = []

    def open_channel(port, _):
        channels.append(RfcommAddress.parse(port).channel)
        emulator = emulated_robots.create_emulator("epuck2")
        if channels[-1] != expected_channels[-1]:
            emulator.exchange = lambda *_: b""
        return DirectLink(emulator)

    for _ in range(2):
        assert (
            open_robot(f"rfcomm://10:00:E8:C5:61:C9{suffix}", "epuck", opener=open_channel).read().battery_v
            == 4
        )
    assert channels == expected_channels


def test_missing_bluetooth_sockets_give_rfcomm_commands(monkeypatch):
    monkeypatch.delattr(socket, "BTPROTO_RFCOMM", raising=False)
    with pytest.raises(
        LinkError, match=r"(?s)sudo rfcomm bind (\d+) 10:00:E8:C5:61:C9 2\n.*/dev/rfcomm\1.*C9 1"
    ):
        open_link("rfcomm://10:00:E8:C5:61:C9/2", 9600)
