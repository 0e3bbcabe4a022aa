"""Implements `messor stop`. It imports the drivers only after it has asked live runs to end."""

from messor.core.errors import HardwareError
from messor.hardware.links.port_names import expand_port, identify_device
from messor.hardware.safety.stop_request import StopRequest
from messor.hardware.safety.stop_targets import StopPlan, StopTarget, load_stop_plan


def stop_rig(rig_name: str | None, extra_ports: list[str]) -> None:
    """Stop the robots of a rig and those on `extra_ports`. Raises HardwareError for unconfirmed robots."""
    plan = load_stop_plan(rig_name) if rig_name else StopPlan([])
    plan = plan._replace(targets=[*plan.targets, *(StopTarget(port, port) for port in extra_ports)])
    if plan.notice and not plan.targets:
        print(plan.notice)
        return
    ports = [expand_port(target.port) for target in plan.targets]
    names_by_device = {identify_device(port): port for names in ports for port in names}
    requests = {device: StopRequest(port) for device, port in names_by_device.items()}

    from messor.hardware.safety.stop import stop_robots

    failures = stop_robots(plan, ports, requests)
    if plan.targets:
        print(f"Stopped {len(plan.targets) - len(failures)} of {len(plan.targets)} robots.")
    lines = [f"  {label}: {reason}" for label, reason in failures]
    if lines:
        lines.insert(0, "These robots are not confirmed to be still, and MAY STILL BE DRIVING:")
    if plan.errors:
        lines += [
            "The rig's list of robots is incomplete, so others MAY STILL BE DRIVING:",
            *(f"  {error}" for error in plan.errors),
            "Name their ports instead: messor stop PORT...",
        ]
    if lines:
        raise HardwareError("\n".join(lines))
