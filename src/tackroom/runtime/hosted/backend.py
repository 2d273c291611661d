"""The backends themselves."""

from collections.abc import Sequence
from typing import ClassVar

from tackroom.core.backend import Connection, Finding, SandboxSpec
from tackroom.core.errors import SandboxError
from tackroom.runtime.container.backend import ContainerBackend, finding_of
from tackroom.runtime.default_limits import DISK_FINDING
from tackroom.runtime.hosted.machine import order_for
from tackroom.runtime.hosted.rental import Rental
from tackroom.runtime.hosted.vendor import Vendor


class Hosted(ContainerBackend):
    vendor: ClassVar[Vendor]

    @property
    def name(self) -> str:
        return self.vendor.name

    async def start(self, spec: SandboxSpec, arguments: Sequence[str]) -> Connection:
        order = order_for(spec, self.name)
        return await Rental.start(self.vendor, await self.vendor.machine(), spec, order, arguments)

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
    vendor = Vendor("e2b", "E2B", "E2B_API_KEY", "tackroom.runtime.hosted.e2b:E2bMachine")


class Daytona(Hosted):
    vendor = Vendor("daytona", "Daytona", "DAYTONA_API_KEY", "tackroom.runtime.hosted.daytona:DaytonaMachine")
