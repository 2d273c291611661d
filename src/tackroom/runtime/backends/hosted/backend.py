"""The backends for hosted sandboxes: E2B and Daytona."""

from collections.abc import Sequence
from typing import ClassVar

from tackroom.core.backend import Connection, Finding, SandboxSpec
from tackroom.runtime.backends.container.backend import BackendError, ContainerBackend
from tackroom.runtime.backends.hosted.vendor import Vendor, vm_spec_for
from tackroom.runtime.backends.hosted.vm_lease import VmLease
from tackroom.runtime.sandbox.default_limits import DISK_FINDING


class Hosted(ContainerBackend):
    """A `SandboxBackend` that runs commands in one vendor's virtual machines."""

    vendor: ClassVar[Vendor]

    @property
    def name(self) -> str:
        return self.vendor.name

    async def start(self, spec: SandboxSpec, arguments: Sequence[str]) -> Connection:
        vm_spec = vm_spec_for(spec, self.name)
        return await VmLease.start(self.vendor, await self.vendor.machine(), spec, vm_spec=vm_spec, arguments=arguments)

    async def diagnose(self) -> tuple[Finding, ...]:
        title = self.vendor.title
        try:
            machine = await self.vendor.machine()
            with self.vendor.reporting_errors("list your sandboxes"):
                try:
                    await machine.try_key()
                finally:
                    await machine.close()
        except BackendError as error:
            return (error.as_finding(title),)
        return (
            Finding(title, True, "It takes the key. No sandbox was started, since that costs money."),
            Finding("limits", True, "Only the machine's size bounds memory and processes."),
            DISK_FINDING,
        )


class E2b(Hosted):
    """The sandbox named `e2b`."""

    vendor = Vendor("e2b", "E2B", "E2B_API_KEY", "tackroom.runtime.backends.hosted.e2b:E2bMachine")


class Daytona(Hosted):
    """The sandbox named `daytona`."""

    vendor = Vendor("daytona", "Daytona", "DAYTONA_API_KEY", "tackroom.runtime.backends.hosted.daytona:DaytonaMachine")
