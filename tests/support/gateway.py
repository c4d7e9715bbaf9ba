"""A gRPC proxy before the real Temporal. It can demand TLS, a client certificate or an API key,
counts calls, and can fail or rewrite them."""

import datetime
import ipaddress
from collections import Counter

import grpc
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from temporalio.api.workflowservice import v1 as rpc

PEM = serialization.Encoding.PEM


class Authority:
    def __init__(self, name="test CA"):
        self._key, self._name = ec.generate_private_key(ec.SECP256R1()), _name(name)
        self.pem = self._sign(self._name, self._key, x509.BasicConstraints(True, None))

    def issue(self, host="127.0.0.1"):
        key = ec.generate_private_key(ec.SECP256R1())
        by_address = host[0].isdigit()
        subject = x509.IPAddress(ipaddress.ip_address(host)) if by_address else x509.DNSName(host)
        certificate = self._sign(_name(host), key, x509.SubjectAlternativeName([subject]))
        pkcs8, plain = serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        return {"tls.crt": certificate, "tls.key": key.private_bytes(PEM, pkcs8, plain).decode()}

    def _sign(self, subject, key, extension):
        now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
        builder = x509.CertificateBuilder(
            self._name, subject, key.public_key(), x509.random_serial_number(), now - day, now + day
        )
        signed = builder.add_extension(extension, False).sign(self._key, hashes.SHA256())
        return signed.public_bytes(PEM).decode()


def _name(text):
    return x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, text)])


class Gateway(grpc.GenericRpcHandler):
    def __init__(self, upstream, authority=None, *, host="127.0.0.1", mutual=False, api_keys=None):
        self._upstream, self._authority, self._host, self._mutual = (
            upstream,
            authority,
            host,
            mutual,
        )
        self.api_keys = api_keys
        self.calls = Counter()
        self.refusals = {}
        """By method: a status code and a message."""
        self.rewrites = {}
        """By method: a function that changes the reply in place."""

    async def __aenter__(self):
        self._channel = grpc.aio.insecure_channel(self._upstream, [("grpc.enable_http_proxy", 0)])
        self._server = grpc.aio.server(handlers=[self])
        if self._authority:
            pair = self._authority.issue(self._host)
            credentials = grpc.ssl_server_credentials(
                [(pair["tls.key"].encode(), pair["tls.crt"].encode())],
                self._authority.pem.encode() if self._mutual else None,
                require_client_auth=self._mutual,
            )
            port = self._server.add_secure_port("127.0.0.1:0", credentials)
        else:
            port = self._server.add_insecure_port("127.0.0.1:0")
        self.address = f"127.0.0.1:{port}"
        await self._server.start()
        return self

    async def __aexit__(self, *_):
        await self._server.stop(0)
        await self._channel.close()

    def service(self, details):
        method, metadata = details.method.rpartition("/")[2], dict(details.invocation_metadata)

        async def forward(request, context):
            key = metadata.get("authorization", "").removeprefix("Bearer ")
            if self.api_keys is not None and key not in self.api_keys:
                await context.abort(grpc.StatusCode.UNAUTHENTICATED, f"unknown key {key}")
            self.calls[method] += 1
            if method in self.refusals:
                await context.abort(*self.refusals[method])
            kept = [(k, v) for k, v in metadata.items() if k.startswith(("client-", "temporal-"))]
            try:
                call = self._channel.unary_unary(details.method)
                reply = await call(request, timeout=context.time_remaining(), metadata=kept)
            except grpc.aio.AioRpcError as error:
                await context.abort(error.code(), error.details(), tuple(error.trailing_metadata()))
            if rewrite := self.rewrites.get(method):
                message = getattr(rpc, f"{method}Response").FromString(reply)
                rewrite(message)
                return message.SerializeToString()
            return reply

        return grpc.unary_unary_rpc_method_handler(forward)
