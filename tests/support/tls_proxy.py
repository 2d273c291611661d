"""A real nginx on loopback, which ends TLS for a server, with the `location` block that the manual gives."""

import re
import shutil
import socket
import subprocess
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from tests.support.command import eventually
from tests.support.environment import clean_environment, require_service

ROOT = Path(__file__).parents[2]
_TEMPORARY = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")


def _write_certificate(path):
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name.from_rfc4514_string("CN=localhost")
    now = datetime.now(UTC)
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - timedelta(1), now + timedelta(1))
    builder = builder.add_extension(x509.SubjectAlternativeName([x509.DNSName("localhost")]), critical=False)
    pem = serialization.Encoding.PEM
    secret = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    path.write_bytes(builder.sign(key, hashes.SHA256()).public_bytes(pem) + secret)


def _listens(port):
    with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
        return True


@contextmanager
def running_tls_proxy(folder, port, server_port):
    """It answers at https://localhost:`port`, with a certificate of its own making."""
    program = shutil.which("nginx") or shutil.which(ROOT / ".venv/nginx/usr/sbin/nginx")
    require_service(program, "nginx; run .ci/tls-proxy")
    _write_certificate(folder / "localhost.pem")
    location = re.search(r"```nginx\n(.*?)```", (ROOT / "docs/guides/server.md").read_text(), re.DOTALL)[1]
    (folder / "nginx.conf").write_text(f"""
        daemon off; master_process off; pid nginx.pid; events {{}}
        http {{
            access_log off; {" ".join(f"{each}_temp_path {each};" for each in _TEMPORARY)}
            server {{
                listen 127.0.0.1:{port} ssl http2; ssl_certificate localhost.pem; ssl_certificate_key localhost.pem;
                {location.replace(":8470", f":{server_port}")}
            }}
        }}
    """)
    command = [program, "-p", folder, "-c", "nginx.conf", "-e", "stderr"]
    with subprocess.Popen(command, env=clean_environment(folder)) as nginx:
        try:
            eventually(lambda: nginx.poll() is not None or _listens(port), "nginx listening")
            assert nginx.poll() is None, "nginx has ended, and its output says why"
            yield
        finally:
            nginx.kill()
