"""The backends themselves."""

from collections.abc import Sequence
from typing import ClassVar

from tackroom.core.backend import Connection, Finding, SandboxSpec
from tackroom.core.errors import SandboxError
from tackroom.runtime.backends.container.backend import ContainerBackend, finding_of
from tackroom.runtime.backends.hosted.vendor import Vendor, order_for
from tackroom.runtime.backends.hosted.vm_lease import VmLease
from tackroom.runtime.sandbox.default_limits import DISK_FINDING


class Hosted(ContainerBackend):
    vendor: ClassVar[Vendor]

    @property
    def name(self) -> str:
        return self.vendor.name

    async def start(self, spec: SandboxSpec, arguments: Sequence[str]) -> Connection:
        order = order_for(spec, self.name)
        return await VmLease.start(self.vendor, await self.vendor.machine(), spec, order, arguments)

    async def diagnose(self) -> tuple[Finding, ...]:
        title = self.vendor.title
        try:
            machine = await self.vendor.machine()
            with self.vendor.asked_to("list your sandboxes"):
                try:
                    await machine.try_key()
                finally:
                    await machine.close()
        except SandboxError as error:
            return (finding_of(title, error),)
        return (
            Finding(title, True, "It takes the key. No sandbox was started, since that costs money."),
            Finding("limits", True, "Only the machine's size bounds memory and processes."),
            DISK_FINDING,
        )


class E2b(Hosted):
    vendor = Vendor("e2b", "E2B", "E2B_API_KEY", "tackroom.runtime.backends.hosted.e2b:E2bMachine")


class Daytona(Hosted):
    vendor = Vendor("daytona", "Daytona", "DAYTONA_API_KEY", "tackroom.runtime.backends.hosted.daytona:DaytonaMachine")
