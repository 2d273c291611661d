"""A stand-in for a task's container: bubblewrap, with a writable /app and /tmp, no network and no variables."""

import asyncio


async def execute_in(folder, command):
    for name in ("app", "tmp"):
        (folder / name).mkdir(exist_ok=True)
    shown = [word for name in ("/usr", "/bin", "/lib", "/lib64", "/etc") for word in ("--ro-bind-try", name, name)]
    shown += ["--bind", folder / "app", "/app", "--bind", folder / "tmp", "/tmp", "--dev", "/dev"]
    process = await asyncio.create_subprocess_exec(
        *("bwrap", *shown, "--unshare-net", "--chdir", "/app", "bash", "-c", command),
        env={"PATH": "/usr/bin:/bin"},
        stdin=asyncio.subprocess.DEVNULL,
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.STDOUT,
    )
    output, _ = await process.communicate()
    return process.returncode, output.decode(errors="replace")
