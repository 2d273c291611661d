"""Reaching a vendor. Its SDK is an extra, and is imported only when a machine is wanted."""

import contextlib
import os
import pkgutil
from collections.abc import Iterator

from tackroom.core.errors import SandboxError
from tackroom.core.extras import require
from tackroom.core.frozen import frozen
from tackroom.runtime.blocking import off_loop
from tackroom.runtime.hosted.machine import Machine
from tackroom.runtime.pipe import printable


@frozen
class Vendor:
    """`name` is that of the sandbox, of the extra and of the SDK's package."""

    name: str
    title: str
    key_variable: str
    machine_class: str

    @property
    def _key(self) -> str:
        return os.environ.get(self.key_variable, "").strip()

    async def machine(self) -> Machine:
        require(f"The {self.name} sandbox", self.name, self.name, error=SandboxError)
        if not self._key:
            raise SandboxError(f"The {self.name} sandbox needs an API key of {self.title}'s.\nSet {self.key_variable}.")
        if not (self._key.isascii() and self._key.isprintable()):
            raise SandboxError(f"{self.key_variable} holds a character that no key has.\nSet it to the key alone.")
        # This takes a second or more, in which a worker's other sessions must go on.
        kind = await off_loop(lambda: pkgutil.resolve_name(self.machine_class))
        with self.asked_to("take these settings"):
            machine: Machine = kind(self._key)
        return machine

    @contextlib.contextmanager
    def asked_to(self, deed: str) -> Iterator[None]:
        """The SDKs' errors share no base class, and some are a bare `Exception`."""
        try:
            yield
        except SandboxError:
            raise
        except Exception as error:
            raise SandboxError(
                f"{self.title} did not {deed}. ({self.said(error)})\n"
                f"Check {self.key_variable}, the way to {self.title}, and that your account has this image and size."
            ) from None

    def said(self, error: Exception) -> str:
        """This goes into the journal, and a refusal may quote the key."""
        words = " ".join(str(error).split()) or type(error).__name__
        return printable(words.replace(self._key, f"${self.key_variable}") if self._key else words, 1000)
